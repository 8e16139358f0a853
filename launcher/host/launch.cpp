#include "launcher/host/launch.h"

#include <fmt/ranges.h>

#include "env/base/error.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "env/machine/machine.h"
#include "env/worker/job_token.h"
#include "launcher/cluster/ray_folder.h"
#include "launcher/host/host.h"
#include "launcher/host/one_rank.h"
#include "launcher/options/gpu_choice.h"
#include "launcher/rendezvous/terms.h"

namespace xlaunch {
namespace {

// Only the flag --hostfile starts other machines, and that never comes this far.
void refuse_remote_start(const LaunchOptions& options) {
  for (const char* name : {"hostfile", "include", "exclude", "ssh_port", "ssh_config"}) {
    const Setting* setting = find_setting(options.given, name);
    if (setting != nullptr) setting->reject("needs the flag --hostfile; add that, or drop it");
  }
  for (const char* name :
       {"mpirun_hostfile", "deepspeed_hostfile", "deepspeed_multinode_launcher"}) {
    const Setting* setting = find_setting(options.given, name);
    if (setting == nullptr || setting->value == "standard") continue;
    if (options.rendezvous.max_nodes > 1) {
      setting->reject(
          "cannot be honoured; drop it, and give --hostfile or run xlaunch on each machine with "
          "its --machine_rank");
    }
    notice("{} has no effect on one machine", setting->quoted());
  }
}

std::set<int> signals_to_watch(const LaunchOptions& options) {
  std::set<int> signals = options.stop_signals;
  signals.insert({SIGUSR1, SIGUSR2});
  if (is_ignored(SIGHUP)) signals.erase(SIGHUP);
  return signals;
}

void show_launch(const LaunchOptions& options, const Program& program,
                 const WorkerCommand& command) {
  const RendezvousOptions& rendezvous = options.rendezvous;
  const auto range = [](int low, int high) {
    return low == high ? std::to_string(low) : fmt::format("{} to {}", low, high);
  };
  fmt::print("command: {}\nnodes: {}\nworkers on this node: {}\nworld size: {}\nrestarts: {}\n",
             visible(fmt::to_string(fmt::join(program.argv, " "))),
             range(rendezvous.min_nodes, rendezvous.max_nodes), options.local_workers,
             range(options.min_world_size(), options.max_world_size()), command.max_restarts());
  if (!rendezvous.standalone()) fmt::print("meeting at: {}\n", rendezvous.endpoints.front().text());
  for (size_t index = 0; index < command.shares().size(); ++index) {
    const std::vector<int>& cpus = command.shares()[index].cpus;
    fmt::print("local rank {}: {}\n", index, cpus.empty() ? "any CPU" : list_numbers("CPU", cpus));
  }
  for (const auto& [name, setting] : options.given) {
    fmt::print("{} = {} ({})\n", name, visible(setting.value), visible(setting.source));
  }
}

}  // namespace

int launch(const LaunchOptions& options, const Program& program, const JobListener& listener) {
  refuse_remote_start(options);
  require_lasting(options.logs.folder.value_or(""), "--log_dir");
  require_lasting_output(program.argv);
  if (options.outer) {
    become_rank(options, program);
    return 0;
  }
  const WorkerCommand command(options, program);
  if (options.dry_run) {
    if (!options.rendezvous.objection.empty()) throw Refusal(options.rendezvous.objection);
    show_launch(options, program, command);
    return 0;
  }

  RendezvousOptions rendezvous = options.rendezvous;
  if (rendezvous.standalone()) rendezvous.token = random_secret();
  if (!rendezvous.token) rendezvous.token = token_in_home();
  const Surroundings surroundings = survey(rendezvous);
  const std::optional<fs::path> log_folder = make_log_folder(options);
  const std::set<int> signals = signals_to_watch(options);
  const std::string host = host_name();
  const RunFolder run_folder;
  leave_worker_key(run_folder.path(), *rendezvous.token);
  const Host::Setup setup{
      .options = options,
      .workers = {command,
                  {options, program.native, host, log_folder.value_or(run_folder.path())},
                  run_folder.path()},
      .rendezvous =
          {.options = rendezvous,
           .surroundings = surroundings,
           .rules = {.min_nodes = rendezvous.min_nodes,
                     .max_nodes = rendezvous.max_nodes,
                     .fixed_ranks = rendezvous.backend == RendezvousOptions::Backend::fixed,
                     .max_restarts = command.max_restarts(),
                     .native = program.native,
                     .join_timeout = rendezvous.join_timeout,
                     .last_call_timeout = rendezvous.last_call_timeout,
                     .has_all_nodes = rendezvous.has_all_nodes,
                     .listens_on_loopback =
                         rendezvous.backend != RendezvousOptions::Backend::etcd &&
                         is_loopback(rendezvous.endpoints.front().host)},
           .member = {.host = host, .role = options.role, .workers = options.local_workers},
           .terms = make_terms(options, program, command.max_restarts())},
      .signals = signals,
      .gpus = working_gpus(options, program),
      .listener = listener};
  return run_guarded(
      signals, [&](Descriptor lifeline) { return Host(setup, std::move(lifeline)).run(); },
      [&] { run_folder.remove(); });
}

}  // namespace xlaunch
