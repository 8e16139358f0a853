#include "launcher/cluster/requeue.h"

#include <sstream>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/program.h"
#include "launcher/os/guardian.h"

namespace xlaunch {
namespace {

// A step that Slurm is still starting misses the signal.
constexpr Seconds repeat_interval{10};

// The id of an array's last element is also that of the whole array.
std::string own_job() {
  const auto array = get_variable("SLURM_ARRAY_JOB_ID");
  const auto element = get_variable("SLURM_ARRAY_TASK_ID");
  if (array && element) return *array + "_" + *element;
  if (auto id = get_variable("SLURM_JOB_ID")) return *id;
  refuse("SLURM_JOB_ID is not set; `xlaunch requeue` belongs in a batch script");
}

std::string slurm_program(const char* name) {
  return require_program(name, "`xlaunch requeue` must run outside any container");
}

struct JobState {
  // Otherwise it has been cancelled or requeued, and is only being cleared away.
  bool is_running = true;
  bool is_preempted = false;
};

JobState ask_slurm(const std::string& squeue, const std::string& job) {
  std::istringstream fields(
      run_and_capture({squeue, "--noheader", "--jobs=" + job, "--Format=State:30,PreemptTime:30"})
          .output);
  std::string state;
  std::string preempted;
  if (!(fields >> state >> preempted)) return {};
  return {state == "RUNNING", preempted.find_first_of("0123456789") != std::string::npos};
}

}  // namespace

int run_and_requeue(Arguments command, const std::function<std::optional<int64_t>()>& gained_step) {
  Loop loop;
  const std::string job = own_job();
  const std::string scancel = slurm_program("scancel");
  const std::string scontrol = slurm_program("scontrol");
  const std::string squeue = slurm_program("squeue");
  command.front() = require_program(command.front(), "name srun and its command after --");

  bool is_out_of_time = false;
  Exit exit;
  Timer repeat(loop);
  // srun itself would answer SIGTERM by killing its tasks.
  const Callback stop_steps = [&] {
    run_and_capture({scancel, "--quiet", "--signal=TERM", job});
    repeat.start(repeat_interval, stop_steps);
  };
  Children children(loop, {SIGUSR1, SIGTERM}, [&](int signal) {
    if (signal == SIGUSR1 && !std::exchange(is_out_of_time, true)) {
      notice("the job's time is running out; saving and stopping");
    }
    if (!repeat.pending()) stop_steps();
  });
  children.start({.argv = command, .environment = current_environment()}, [&](Exit ended) {
    exit = ended;
    loop.stop();
  });
  loop.run();
  if (exit.status() == 0) return 0;

  const JobState state = ask_slurm(squeue, job);
  if (!state.is_running || !(is_out_of_time || state.is_preempted)) return exit.status();
  const std::optional<int64_t> step = gained_step();
  if (!step) {
    notice("not requeueing: this run saved no new checkpoint; submit it again{}",
           state.is_preempted ? "" : " with a longer --time or an earlier --signal");
    return exit.status();
  }
  notice("requeueing job {}{}, to go on from step {}", job,
         state.is_preempted ? " after its pre-emption" : "", *step);
  if (run_and_capture({scontrol, "requeue", job}).exit.status() != 0) {
    notice("Slurm did not requeue the job; submit it again with --resume_from_checkpoint auto");
  }
  return exit.status();
}

}  // namespace xlaunch
