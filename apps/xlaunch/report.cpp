#include "launcher/watch/report/report.h"

#include <fcntl.h>
#include <unistd.h>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/visible.h"
#include "launcher/cluster/ray_folder.h"
#include "launcher/watch/report/sweep.h"
#include "launcher/watch/run_finder.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {
namespace {

constexpr const char* comparison_file = "comparison.html";

void write_page(const fs::path& path, const std::string& page) try {
  if (fs::is_directory(path)) refuse("{}: is a folder; name a file with --output", path.string());
  // Such as /dev/stdout, which a rename would replace.
  if (fs::exists(path) && !fs::is_regular_file(path)) return File::create(path, 0).write(page);
  if (fs::exists(path) && !fs::is_empty(path) && !has_opening(path, report_opening)) {
    refuse("{}: exists and is not a report; remove it, or name another file with --output",
           path.string());
  }
  require_lasting(path, "--output");
  write_file_atomically(fs::weakly_canonical(path), page);
  print_path(path.string());
} catch (const std::system_error& error) {
  refuse("cannot write {}: {}; name another file with --output", path.string(),
         error.code().message());
}

int run_report(const Invocation& call) {
  const Arguments& rest = call.arguments;
  const Setting* output = find_setting(call.options, "output");
  if (rest.size() > most_compared_runs) {
    refuse("{} runs are too many to compare; name at most {}", rest.size(), most_compared_runs);
  }
  std::vector<fs::path> folders(rest.begin(), rest.end());
  if (folders.empty()) folders.push_back(find_latest_run());

  const std::vector<Subject> subjects = read_subjects(folders);
  const std::string page = make_report(subjects);
  if (subjects.size() > 1 && (output == nullptr || output->value != "-")) {
    // A script reads the page's path from standard output.
    fmt::print(::isatty(STDOUT_FILENO) != 0 ? stdout : stderr, "{}", sweep_text(subjects));
  }
  if (output == nullptr) {
    write_page(folders.size() == 1 ? folders.front() / report_file : comparison_file, page);
  } else if (output->value == "-") {
    print_verbatim(page);
  } else {
    write_page(output->value, page);
  }
  return 0;
}

}  // namespace

Command report_command() {
  return {.name = "report",
          .usage = "report [--output FILE] [RUN...]",
          .summary = "write a page about a run, or compare runs",
          .description = R"(
Writes RUN/report.html, one page that needs no network: the curves, time by phase and rank, planned
and measured memory, restarts with their causes, and what limits the run. RUN is the --output_dir of
`train` or the --log_dir of a Python script, finished or not; without one it takes the latest run
here, one folder down or in runs/. Given several, it shows the settings that differ and the held-out
curves, and writes comparison.html, which adds their speeds and how they scale.)",
          .example = "xlaunch report runs/one-node runs/four-nodes",
          .options = {option("output", "FILE", "Write the page there; - is standard output")},
          .operand = "FOLDER",
          .yields_to_program = true,
          .run = run_report};
}

}  // namespace xlaunch
