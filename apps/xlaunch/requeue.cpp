#include "launcher/cluster/requeue.h"

#include "apps/xlaunch/arguments.h"
#include "apps/xlaunch/commands.h"
#include "env/error.h"
#include "runtime/spec/output_folder.h"

namespace xlaunch {
namespace {

int run_requeue(const Settings& flags, const Arguments& arguments) {
  if (arguments.size() < 3 || arguments[1] != "--") {
    refuse("write `xlaunch requeue OUTPUT_DIR -- srun ...`");
  }
  refuse_flags_before("requeue", flags);
  return run_and_requeue({arguments.begin() + 2, arguments.end()}, [&] {
    const std::vector<int64_t> steps = checkpoint_steps(arguments.front());
    return steps.empty() ? 0 : steps.front();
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
          .run = run_requeue};
}

}  // namespace xlaunch
