#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/process/spawn.h"
#include "launcher/cluster/slurm.h"
#include "launcher/host/launch.h"
#include "launcher/plan/job_request.h"

namespace xlaunch {
namespace {

int run_test(const Invocation& call) {
  JobRequest request = JobRequest::read(call.flags, call.arguments);
  LaunchOptions& options = request.launch;
  JobSettings& settings = request.settings;
  settings.suggest("ddp_timeout", {"30", "the test's default"});
  const JobSpec job = make_job_spec(settings, DataNeed::optional);
  request.choose_device(job);
  compare_with_allocation(options);
  if (options.rendezvous.max_nodes == 1) check_mesh(job, options.local_workers);

  const Seconds patience(job.collective_timeout_seconds);
  options.max_restarts = options.max_restarts.value_or(0);
  options.health.hang_timeout = options.health.hang_timeout.value_or(patience);
  const Setting* conf = find_setting(options.given, "rdzv_conf");
  if (conf == nullptr || conf->value.find("join_timeout") == std::string::npos) {
    options.rendezvous.join_timeout = std::min(options.rendezvous.join_timeout, 2 * patience);
  }

  Program program{.argv = {sibling_executable("xlaunch-worker"), "test"},
                  .environment = {{settings_variable, settings.serialize()}},
                  .fingerprint = {{"purpose", "test"}},
                  .native = true,
                  .on_gpus = request.on_gpus};
  for (const auto& [name, given] : settings.given()) program.fingerprint[name] = given.value;
  return launch(options, program);
}

}  // namespace

Command test_command() {
  return {.name = "test",
          .usage = "[LAUNCH] test [recipe.yaml] [TRAIN]",
          .summary = "check that the workers start and can talk",
          .description = R"(
Starts the workers as `xlaunch train` would, runs each collective along each axis of their mesh,
checks the results and prints the bandwidth. Run it on every node.
A rank may take --ddp_timeout seconds to answer (default 30), and a node twice as long to join.)",
          .example = "xlaunch --num_processes 4 test --tp_size 2",
          .operand = "FILE",
          .takes = Command::Takes::job,
          .needs_runtime = true,
          .run = run_test};
}

}  // namespace xlaunch
