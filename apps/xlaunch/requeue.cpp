#include "launcher/cluster/requeue.h"

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {
namespace {

struct Newest {
  int64_t step = 0;
  fs::file_time_type written;

  bool operator==(const Newest&) const = default;
};

Newest find_newest(const fs::path& output) {
  settle_if_idle(output);
  const std::vector<int64_t> steps = own_checkpoint_steps(output);
  if (steps.empty()) return {};
  std::error_code removed;
  return {steps.front(), fs::last_write_time(checkpoint_path(output, steps.front()), removed)};
}

int run_requeue(const Invocation& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.size() < 3 || arguments[1] != "--") {
    refuse("write `xlaunch requeue OUTPUT_DIR -- srun ...`");
  }
  const fs::path output = arguments.front();
  const Newest before = find_newest(output);
  return run_and_requeue({arguments.begin() + 2, arguments.end()}, [&]() -> std::optional<int64_t> {
    const Newest now = find_newest(output);
    // The job may have replaced an earlier run, or damaged checkpoints. Only a program that might
    // do that at every start, and so never end, has to get further than before.
    const bool may_begin_anew = !get_variable("SLURM_RESTART_COUNT") || RunRecord::read(output);
    const bool has_gained =
        now.step > before.step || (may_begin_anew && now.step > 0 && now != before);
    return has_gained ? std::optional(now.step) : std::nullopt;
  });
}

}  // namespace

Command requeue_command() {
  return {.name = "requeue",
          .usage = "requeue OUTPUT_DIR -- srun ...",
          .summary = "in a batch script: outlast the time limit",
          .description = R"(
For a batch script with `#SBATCH --requeue` and `#SBATCH --signal=B:USR1@300`, after `exec`.
Runs the command. Before the time limit it sends the job's tasks SIGTERM; then, or after a
pre-emption, it requeues the job if OUTPUT_DIR has gained a later checkpoint-STEP.)",
          .example =
              "exec xlaunch requeue runs/chat -- srun xlaunch train job.yaml "
              "--resume_from_checkpoint auto",
          .operand = "FOLDER",
          .takes = Command::Takes::program,
          .run = run_requeue};
}

}  // namespace xlaunch
