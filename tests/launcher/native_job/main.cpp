// A stand-in for `xlaunch train` that needs no LibTorch, for the end-to-end tests.
//
//   native-job [LAUNCH] worker FAULT [SETTING]    launches itself as a native program
//   native-job [LAUNCH] capture PROGRAM [ARGS]    runs a child as the step before training does
//
// The last rank commits FAULT at update 3, and the others then wait for it.

#include <unistd.h>

#include <csignal>
#include <thread>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/process/spawn.h"
#include "env/worker/heartbeat.h"
#include "env/worker/worker_env.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/host/launch.h"
#include "launcher/options/flags.h"

namespace xlaunch {
namespace {

volatile std::sig_atomic_t stop_signal = 0;

void say(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

int work(const std::string& fault) {
  const WorkerEnv env = WorkerEnv::from_environment();
  Heartbeat heartbeat;
  for (const int signal : {SIGTERM, SIGINT}) {
    std::signal(signal, [](int number) { stop_signal = number; });
  }
  say(fmt::format("attempt {} at {} as {}", env.attempt, env.master_addr, ::getpid()));

  const int64_t last_step = fault == "fail_later" ? 3 + env.attempt : 3;
  for (int64_t step = 1; step <= last_step; ++step) heartbeat.enter(Phase::backward, step);
  if (fault.ends_with("_once") && env.attempt > 0) return 0;

  const bool is_culprit = env.rank == env.world_size - 1;
  if (fault == "refuse") return report_failure("rows.jsonl:3: broken", false) ? refusal_status : 99;
  if (is_culprit && fault.starts_with("fail")) {
    return report_failure("the loss is NaN", false) ? 1 : 99;
  }
  if (is_culprit && fault == "kill_once") ::raise(SIGKILL);
  if (!is_culprit || fault == "deadlock") heartbeat.begin_wait();
  while (stop_signal == 0) {
    if (fault == "none") heartbeat.enter(Phase::backward, last_step);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  say("saved");
  return 128 + stop_signal;
}

int run(const Arguments& arguments) {
  if (const auto fault = get_variable("NATIVE_JOB_FAULT")) return work(*fault);
  Settings flags;
  const Arguments rest = take_leading_flags(arguments, flags);
  if (rest.at(0) == "capture") {
    const Captured captured = run_and_capture({rest.begin() + 1, rest.end()}, {{"GIVEN", "yes"}});
    say(fmt::format("captured {}", trim(captured.output)));
    return captured.exit.status();
  }
  return launch(resolve_launch_options(flags),
                {.argv = {sibling_executable("native-job")},
                 .environment = {{"NATIVE_JOB_FAULT", rest.at(1)}},
                 .fingerprint = {{"--learning_rate", rest.size() > 2 ? rest[2] : "5e-5"}},
                 .native = true});
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  return xlaunch::run_main([&] { return xlaunch::run({argv + 1, argv + argc}); });
}
