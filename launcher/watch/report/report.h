#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "launcher/watch/condition.h"
#include "launcher/watch/report/html.h"
#include "launcher/watch/run.h"

// The parts of a report. Each is empty if the folder does not tell what it needs.

namespace xlaunch {

inline constexpr size_t most_compared_runs = 32;

struct Subject {
  Run run;
  Condition condition;
};

// Announces what it cannot read.
std::vector<Subject> read_subjects(const std::vector<std::filesystem::path>& folders);
// The page for one run, or for a comparison of several.
std::string make_report(const std::vector<Subject>& subjects);

Html state_badge(const Condition& condition);
// The rows of one step on all ranks, or "-". A script's is the mean.
std::string batch_text(const Run& run);
// All of a run's sections, below its name.
Html describe_run(const Subject& subject);
Html compare_runs(const std::vector<Subject>& subjects);

Html time_section(const Run& run);
Html memory_section(const Run& run);
Html faults_section(const Run& run);
Html events_section(const Subject& subject);

Html time_bar(const Times& times);
// The activities that take any time, with their shares if asked.
Html time_key(const Times& times, bool with_shares);

}  // namespace xlaunch
