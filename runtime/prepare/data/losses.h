#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/data/examples/examples.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

// What tokenizing left of the data named `name`.
namespace xlaunch {

Cut cut_of(const Examples& examples, const Cut& left_out = {});

// Replaces a file of pairs or labelled answers by one without those that max_length leaves of no
// use, and returns what they held.
Cut leave_out_long_rows(std::filesystem::path& examples, RowForm form);

// Replaces a file by one without the rows that were cut, if the job asks for that.
void drop_long_rows(std::filesystem::path& examples, std::string_view name, const JobSpec& job);

void require_targets(const Examples& examples, std::string_view name, const JobSpec& job);

// Tells of skipped and cut rows. Refuses to lose more than a tenth of what is to be learnt to a
// max_length that the user did not choose.
void account_for_losses(const Examples& examples, std::string_view name, const JobSpec& job);

}  // namespace xlaunch
