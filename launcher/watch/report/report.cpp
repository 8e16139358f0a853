#include "launcher/watch/report/report.h"

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/machine/machine.h"
#include "launcher/watch/run_reader.h"

namespace xlaunch {

std::vector<Subject> read_subjects(const std::vector<fs::path>& folders) {
  std::vector<Subject> subjects;
  for (const fs::path& folder : folders) {
    Run run = RunReader(folder).read();
    for (const std::string& damage : run.damage) print_notice(damage);
    Condition condition = condition_of(run, seconds_since_epoch(), host_name());
    subjects.push_back({std::move(run), std::move(condition)});
  }
  return subjects;
}

std::string make_report(const std::vector<Subject>& subjects) {
  if (subjects.size() > 1) {
    const std::string title = fmt::format("{} runs compared", subjects.size());
    return page(title, Html("<header><h1>{}</h1></header>\n{}", title, compare_runs(subjects)));
  }
  const Subject& subject = subjects.front();
  const std::string name = fs::canonical(subject.run.folder).filename();
  return page(name, Html("<header><div><h1>{}</h1>{}</div></header>\n{}", name,
                         state_badge(subject.condition), describe_run(subject)));
}

}  // namespace xlaunch
