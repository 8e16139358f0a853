#include "launcher/host/launch.h"

#include <fmt/ranges.h>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "env/machine/machine.h"
#include "env/net/connection.h"
#include "env/worker/job_token.h"
#include "launcher/cluster/ray_folder.h"
#include "launcher/cluster/tasks.h"
#include "launcher/host/host.h"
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

void note_idle_settings(const LaunchOptions& options, const Program& program) {
  const Setting* delay = find_setting(options.given, "hang_notice");
  if (delay != nullptr && (program.native || options.outer || !options.health.probe)) {
    notice("{} has no effect: it needs the probe, which this job lacks", delay->quoted());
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

// Whether Ray Train's first worker has opened c10d's store for its own process group. That store
// says nothing unless asked, whereas the one that rank 0 may be serving by now greets every caller.
bool is_store_open(const WorkerEnv& place) {
  if (!is_under_ray()) return false;
  constexpr Seconds patience{30};
  BlockingConnection store({place.master_addr, static_cast<uint16_t>(place.master_port), patience});
  if (!store.is_open()) return false;
  store.finish();
  return store.receive(patience).empty();
}

// Replaces this process with the one worker that `options.outer` describes. Returns only from a
// dry run.
void become_rank(const LaunchOptions& options, const Program& program) {
  WorkerEnv place = options.outer->place;
  if (program.on_gpus && !options.outer->has_own_gpu) {
    refuse(
        "{} has started {} ranks on this node, which needs a GPU for each; start fewer, or add "
        "--cpu",
        options.outer->starter, place.local_world_size);
  }
  if (options.dry_run) {
    fmt::print(
        "command: {}\nstarted by: {}\nrank: {}\nlocal rank: {}\nworld size: {}\nmeeting at: {}\n",
        visible(fmt::to_string(fmt::join(program.argv, " "))), options.outer->starter, place.rank,
        place.local_rank, place.world_size, options.rendezvous.endpoints.front().text());
    return;
  }
  if (place.rank == 0 && !options.logs.quiet) {
    notice("{} has started the ranks, so xlaunch starts no more; world size {}",
           options.outer->starter, place.world_size);
  }
  place.use_agent_store = place.use_agent_store || is_store_open(place);
  if (program.native) place.attempt = options.earlier_starts;

  SpawnRequest request = WorkerCommand(options, program).request({}, 0);
  Variables& variables = request.environment;
  // The options hold only this rank's GPU, and WorkerCommand may have hidden the others.
  if (const auto shown = variables.find("CUDA_VISIBLE_DEVICES");
      shown != variables.end() &&
      shown->second != get_variable("CUDA_VISIBLE_DEVICES").value_or("")) {
    place.local_rank = 0;
  }
  for (const auto& [name, value] : place.variables()) variables[name] = value;
  if (const auto& token = options.rendezvous.token) {
    variables[worker_key_variable] = worker_key_of(*token);
  }
  variables["ROLE_RANK"] = variables["RANK"];
  variables["ROLE_WORLD_SIZE"] = variables["WORLD_SIZE"];
  for (size_t index = 1; !program.native && index < request.argv.size(); ++index) {
    request.argv[index] =
        substitute(program.argv[index], {{"local_rank", variables["LOCAL_RANK"]}});
  }
  replace_process(request);
}

}  // namespace

int launch(const LaunchOptions& options, const Program& program, const JobListener& listener) {
  refuse_remote_start(options);
  note_idle_settings(options, program);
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
      .program = program,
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
      .listener = listener,
      .recorder = {script_name(program), host, log_folder,
                   rendezvous.backend == RendezvousOptions::Backend::etcd}};
  return run_guarded(
      signals, [&](Descriptor lifeline) { return Host(setup, std::move(lifeline)).run(); },
      [&] { run_folder.remove(); });
}

}  // namespace xlaunch
