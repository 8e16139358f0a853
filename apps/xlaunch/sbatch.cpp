#include <fmt/ranges.h>

#include <algorithm>

#include "apps/xlaunch/commands.h"
#include "apps/xlaunch/installation.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/visible.h"
#include "launcher/cluster/batch_job.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/cluster/shell.h"
#include "launcher/options/flags.h"
#include "launcher/options/program.h"
#include "launcher/plan/batch_plan.h"
#include "runtime/job/settings/command_line.h"
#include "runtime/job/settings/quick_start.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

// Removes --assume_device from the job's command. It concerns the check here, and `train` on the
// nodes would refuse it.
std::optional<Setting> take_assumed_device(Arguments& command) {
  CommandLine line = parse_flags(command, std::span(find_training_row("assume_device"), 1));
  command = std::move(line.rest);
  return line.flags.empty() ? std::nullopt : std::optional(line.flags.back().setting);
}

// The command's relative paths are those of the job.
void enter_job_folder(SbatchOptions& options) {
  const auto folder = options.take("--chdir");
  if (!folder) return;
  std::error_code error;
  fs::current_path(folder->value, error);
  if (error) folder->reject(fmt::format("cannot be entered: {}; name a folder", error.message()));
  options.suggest("--chdir", fs::current_path());
}

// Slurm would fail the job with nowhere to say why.
void require_log_folders(const SbatchOptions& options) {
  for (const char* name : {"--output", "--error"}) {
    const auto log = options.find(name);
    if (!log) continue;
    const fs::path folder = fs::path(log->value.substr(0, log->value.find('%'))).parent_path();
    if (std::error_code ignored; !folder.empty() && !fs::is_directory(folder, ignored)) {
      log->reject(
          fmt::format("lies in no folder, and Slurm makes none; create {}", folder.string()));
    }
  }
}

int submit(const BatchJob& job, const Variables& variables) {
  return job.submit(variables, [&](const std::string& answer) {
    const std::string id = answer.substr(0, answer.find(';'));
    print_result(job.options().find("--parsable")
                     ? answer + "\n"
                     : fmt::format("Submitted batch job {}\nLog: {}\n", id,
                                   fs::absolute(job.options().log_path(id)).string()));
  });
}

int run_sbatch(const Invocation& call) try {
  const Arguments& arguments = call.arguments;
  const auto divider = std::ranges::find(arguments, "--");
  const Arguments own(arguments.begin(), divider);
  Arguments command(divider == arguments.end() ? divider : divider + 1, arguments.end());
  if (!command.empty() && command.front() == "launch") command.erase(command.begin());
  if (command.empty()) {
    refuse("name the job after --, as in `xlaunch sbatch -N 2 -- train job.yaml`");
  }

  SbatchOptions options(own);
  const bool dry_run = is_switched_on(call.options, "dry_run");
  if (!dry_run) require_program("sbatch", "run this on a login node, or add --dry_run");
  enter_job_folder(options);
  require_log_folders(options);
  std::optional<Setting> device;
  if (std::ranges::count(command, "train") > 0) device = take_assumed_device(command);
  if (const Setting* own_device = find_setting(call.options, "assume_device")) device = *own_device;

  Settings launch_flags;
  Arguments rest = take_leading_flags(command, launch_flags);
  if (rest.empty()) refuse("name a command or a program after the launcher's flags; see --help");
  const std::string name = names_a_program(launch_flags) ? "" : rest.front();
  if (name == "train" || name == "generate" || name == "test") {
    rest = take_launch_flags({rest.begin() + 1, rest.end()}, launch_flags);
  }
  const Settings sized = size_for_allocation(launch_flags, options);

  Variables variables;
  std::optional<fs::path> checkpoints;
  if (name == "train") {
    require_runtime(name);
    checkpoints = check_batch(JobRequest::read(sized, rest), options, device, /*fetches=*/!dry_run);
    if (checkpoints->empty()) {
      checkpoints = dry_run ? "runs/quickstart-N" : make_quick_start_folder();
      command.insert(command.end(), {"--output_dir", *checkpoints});
    }
    variables["HF_HUB_OFFLINE"] = "1";
  } else {
    resolve_launch_options(sized);
    if (device) notice("--assume_device has no effect: only `train` has a plan");
  }

  const BatchJob job(std::move(options), std::move(command), launch_flags, checkpoints);
  if (!dry_run) return submit(job, variables);
  print_result(job.script());
  for (const std::string& word : job.unwritten_options()) {
    notice("sbatch gets {} on its command line", quote_for_shell(word));
  }
  return 0;
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command sbatch_command() {
  return {
      .name = "sbatch",
      .usage = "sbatch [SBATCH OPTIONS] -- COMMAND...",
      .summary = "submit a command to Slurm",
      .description = R"(
Submits an xlaunch command to Slurm, and prints the job's id and log. For `train` it first checks
the plan against the nodes and GPUs asked for, and fetches the model and the data; the job then
saves and requeues itself before its time limit. Options other than those below go to sbatch.)",
      .example =
          "xlaunch sbatch --nodes 2 --gres gpu:h100:8 --exclusive --time 4:00:00 -- train job.yaml",
      .options = {{.names = {"dry_run"},
                   .field = {Field::Kind::boolean},
                   .help = "Print the batch script, and submit nothing"},
                  option("assume_device", "NAME",
                         "The GPUs to check the plan against, such as a100-40gb or h100")},
      .takes = Command::Takes::command,
      .run = run_sbatch};
}

}  // namespace xlaunch
