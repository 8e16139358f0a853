#include "launcher/host/worker_command.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include "env/base/error.h"
#include "env/base/progress.h"
#include "env/base/text.h"
#include "env/machine/cuda.h"
#include "env/machine/devices.h"
#include "env/worker/job_token.h"
#include "env/worker/worker_env.h"
#include "launcher/options/accelerate_env.h"
#include "launcher/options/gpu_choice.h"

namespace xlaunch {
namespace {

constexpr int native_restarts = 3;

void overlay(Variables& variables, const Variables& changes) {
  for (const auto& [name, value] : changes) variables[name] = value;
}

// The devices that --virtual_local_rank deals out.
std::vector<std::string> devices_of(const Variables& variables, int workers) {
  if (const auto visible = variables.find("CUDA_VISIBLE_DEVICES"); visible != variables.end()) {
    return split_list(visible->second);
  }
  std::vector<std::string> devices(workers);
  for (int index = 0; index < workers; ++index) devices[index] = std::to_string(index);
  return devices;
}

}  // namespace

WorkerCommand::WorkerCommand(const LaunchOptions& options, const Program& program)
    : options_(options),
      program_(program),
      max_restarts_(options.max_restarts.value_or(program.native ? native_restarts : 0)),
      shares_(share_cpus(options)),
      allowed_cpus_(allowed_cpus().size()),
      common_(current_environment()) {
  common_.erase(job_token_variable);
  if (!options.outer) common_.erase(worker_key_variable);
  common_.erase(terminal_columns_variable);
  const Setting* signals = find_setting(options.given, "signals_to_handle");
  common_["TORCHELASTIC_SIGNALS_TO_HANDLE"] =
      signals != nullptr ? signals->value : "SIGTERM,SIGINT,SIGHUP,SIGQUIT";
  common_["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(max_restarts_);
  common_["ROLE_NAME"] = options.role;
  common_.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (!program.native) {
    // Makes Python print its stack when it crashes, or is aborted for hanging.
    common_.try_emplace("PYTHONFAULTHANDLER", "1");
    // Behind our pipes Python would hold back what it shows at once on a terminal.
    if (::isatty(STDOUT_FILENO) != 0) common_.try_emplace("PYTHONUNBUFFERED", "1");
    if (options.as_accelerate) overlay(common_, accelerate_variables(options));
  }
  set_gpu_variables(options, program, common_);
  overlay(common_, program.environment);

  const auto devices = std::ssize(devices_of(common_, options.local_workers));
  if (options.virtual_local_rank && devices < options.local_workers) {
    refuse(
        "--virtual_local_rank needs a GPU for each of {} workers, and CUDA_VISIBLE_DEVICES={} has "
        "{}; start fewer",
        options.local_workers, common_["CUDA_VISIBLE_DEVICES"], devices);
  }
}

SpawnRequest WorkerCommand::request(const Placement& placement, int local_rank) const {
  const CpuShare& share = shares_.at(local_rank);
  SpawnRequest request{.argv = program_.argv,
                       .environment = common_,
                       .cpus = share.cpus,
                       .own_session = true,
                       .signals = program_.native ? Signals::user_deferred : Signals::fresh};
  if (!program_.native) {
    for (size_t index = 1; index < request.argv.size(); ++index) {
      request.argv[index] =
          substitute(request.argv[index], {{"local_rank", std::to_string(local_rank)}});
    }
  }

  // To xlaunch's own worker, a scheduler's restart is one like the launcher's.
  const int earlier_starts = program_.native ? options_.earlier_starts : 0;
  Variables& variables = request.environment;
  overlay(variables, WorkerEnv{.rank = placement.first_rank + local_rank,
                               .world_size = placement.world_size,
                               .local_rank = options_.virtual_local_rank ? 0 : local_rank,
                               .local_world_size = options_.local_workers,
                               .node_rank = placement.node_rank,
                               .node_count = placement.node_count,
                               .master_addr = placement.master_addr,
                               .master_port = placement.master_port,
                               .run_id = options_.rendezvous.run_id,
                               .attempt = placement.attempt + earlier_starts}
                         .variables());
  variables["ROLE_RANK"] = std::to_string(placement.first_role_rank + local_rank);
  variables["ROLE_WORLD_SIZE"] = std::to_string(placement.role_world_size);
  if (options_.virtual_local_rank) {
    variables["CUDA_VISIBLE_DEVICES"] = devices_of(common_, options_.local_workers).at(local_rank);
  }
  if (placement.without_peer_to_peer) variables.try_emplace(peer_to_peer_variable, "1");
  set_threads(variables, share);
  return request;
}

std::optional<std::string> WorkerCommand::peer_to_peer_setting(const Placement& placement) const {
  const auto found = common_.find(peer_to_peer_variable);
  if (found != common_.end()) return found->second;
  return placement.without_peer_to_peer ? std::optional<std::string>("1") : std::nullopt;
}

void WorkerCommand::set_threads(Variables& variables, const CpuShare& share) const {
  const bool is_alone = options_.local_workers == 1;
  const bool on_cpu = !program_.native && options_.as_accelerate &&
                      variables.contains("ACCELERATE_USE_CPU") &&
                      variables.at("ACCELERATE_USE_CPU") == "True";
  // On workers that share their CPUs, this would pin them all to the first.
  if (on_cpu && (is_alone || !share.cpus.empty())) {
    variables.try_emplace("KMP_AFFINITY", "granularity=fine,compact,1,0");
    variables.try_emplace("KMP_BLOCKTIME", "1");
  }

  // Left alone, a thread pool takes as many threads as the worker has CPUs.
  const size_t usual = share.cpus.empty() ? allowed_cpus_ : share.cpus.size();
  const bool as_peers_do = !program_.native && (!is_alone || options_.as_accelerate);
  if (options_.threads_per_worker) {
    variables["OMP_NUM_THREADS"] = std::to_string(*options_.threads_per_worker);
  } else if (as_peers_do || std::cmp_less(share.threads, usual)) {
    const bool takes_one = as_peers_do && is_alone && !on_cpu;
    variables.try_emplace("OMP_NUM_THREADS", std::to_string(takes_one ? 1 : share.threads));
  }
}

}  // namespace xlaunch
