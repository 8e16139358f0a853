#include "runtime/agent/core.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/cuda.h"
#include "runtime/comm/first_transfer.h"
#include "runtime/comm/shared_memory.h"
#include "runtime/comm/streams.h"
#include "runtime/gpu/gpu.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

namespace {

constexpr std::chrono::seconds first_transfer_limit{30};

std::atomic<int> stop_signal = 0;
std::atomic<bool> save_requested = false;

void on_signal(int number) {
  if (number == SIGUSR1) save_requested = true;
  if (number == SIGTERM || number == SIGINT || number == SIGHUP) stop_signal = number;
}

void catch_signals(std::initializer_list<int> numbers) {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigset_t caught;
  sigemptyset(&caught);
  for (const int number : numbers) {
    ::sigaction(number, &action, nullptr);
    sigaddset(&caught, number);
  }
  ::pthread_sigmask(SIG_UNBLOCK, &caught, nullptr);
}

// xlaunch has given this worker its own cores; under another launcher, local ranks share them all.
void size_thread_pool(const WorkerEnv& env) {
  if (get_variable("OMP_NUM_THREADS")) return;
  cpu_set_t allowed;
  const auto machine = static_cast<int>(std::thread::hardware_concurrency());
  const int cores =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : machine;
  at::set_num_threads(std::max(cores < machine ? cores : cores / env.local_world_size, 1));
}

c10::Device bind_device(const AgentOptions& options, const WorkerEnv& env) {
  if (options.device_type == c10::DeviceType::CPU) return at::kCPU;
  // With a back end of one's own, CUDA works in any build, as another device would.
  if (options.device_type == c10::DeviceType::CUDA && (built_with_cuda() || !options.backend)) {
    return gpu::bind(env.local_rank);
  }
  const c10::Device device(options.device_type, static_cast<c10::DeviceIndex>(env.local_rank));
  if (!options.backend) {
    refuse("device {} needs a c10d back end; set AgentOptions::backend", device.str());
  }
  c10::impl::getDeviceGuardImpl(device.type())->setDevice(device);
  return device;
}

}  // namespace

Agent::Core::Core(const AgentOptions& options)
    : options_(options), device_(bind_device(options, env_)) {
  catch_signals({SIGUSR1, SIGUSR2});
  heartbeat_.enter(Phase::starting, 0);
  size_thread_pool(env_);
  if (env_.world_size > 1) network_.emplace(env_, options.timeout);
  control_ = &groups_.emplace_back(connect(all_ranks(), {}, &heartbeat_));
  node_of_rank_ = control_->exchange(std::to_string(env_.rank - env_.local_rank));
  if (env_.world_size > 1 && side_stream(device_)) watch_.emplace(device_, heartbeat_);
  if (device_.is_cuda() && !options_.backend) {
    const double lacks_nvlink = gpu::has_nvlink(env_.local_world_size) ? 0 : 1;
    has_nvlink_ = control_->reduce_numbers({lacks_nvlink}, Reduction::max)[0] == 0;
    // NCCL would listen on the first interface that leads elsewhere.
    if (control_->reduce_numbers({env_.node_count - 1.0}, Reduction::max)[0] == 0) {
      ::setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
    }
    options_.backend = gpu::nccl();
    require_peer_to_peer();
  }
}

// Within the node only, so that a slow network is not taken for this fault.
void Agent::Core::require_peer_to_peer() {
  std::vector<int64_t> neighbours = all_ranks();
  std::erase_if(neighbours,
                [&](int64_t rank) { return node_of_rank_[rank] != node_of_rank_[env_.rank]; });
  Group node = connect(neighbours, options_.backend, &heartbeat_, links_of(neighbours));
  if (node.size() == 1) return;
  const auto give_up = [](std::string_view symptom) {
    exit_worker(fmt::format("the first transfer between this node's GPUs {}", symptom),
                broken_peer_to_peer_status);
  };
  const auto on_hang = [&] {
    give_up(fmt::format("did not finish in {} s", first_transfer_limit.count()));
  };
  if (!first_transfer_arrives(node, device_, first_transfer_limit, on_hang)) {
    give_up("arrived damaged");
  }
}

Group& Agent::Core::world() {
  if (world_ == nullptr) world_ = &make_device_group(all_ranks(), /*overlaps=*/false);
  return *world_;
}

Mesh Agent::Core::make_mesh(const MeshShape& shape) {
  return {shape, env_.rank, [this](const std::vector<int64_t>& ranks, Axes axes) -> Group& {
            return make_device_group(ranks,
                                     /*overlaps=*/!axes.has(Axis::tensor) && axes != Axis::expert);
          }};
}

Group& Agent::Core::make_device_group(const std::vector<int64_t>& ranks, bool overlaps) {
  Group group = connect(ranks, options_.backend, &heartbeat_, links_of(ranks));
  const bool on_one_node = node_of_rank_[ranks.front()] == node_of_rank_[ranks.back()];
  if (on_one_node && !options_.backend) {
    group = prefer_shared_memory(std::move(group), options_.timeout, overlaps, &heartbeat_);
  }
  return groups_.emplace_back(std::move(group));
}

GroupLinks Agent::Core::links_of(const std::vector<int64_t>& ranks) const {
  std::map<std::string, int64_t> per_node;
  for (const int64_t rank : ranks) ++per_node[node_of_rank_[rank]];
  const int64_t local = per_node.begin()->second;
  const bool is_even =
      std::ranges::all_of(per_node, [&](const auto& node) { return node.second == local; });
  // A back end of the user's need not have the all-to-all that slow links call for.
  if (!has_own_backend_ || (per_node.size() == 1 && has_nvlink_)) return {};
  return {
      exchange_rounds(std::ssize(ranks), is_even ? local : 1, device_.is_cuda() && !has_nvlink_)};
}

Group& Agent::Core::make_background_group() {
  return groups_.emplace_back(connect(all_ranks(), {}, nullptr));
}

int Agent::Core::own_stop_signal() const {
  return stop_signal;
}

void Agent::Core::catch_stop_signals() {
  static std::once_flag catching;
  std::call_once(catching, [] {
    catch_signals({SIGTERM, SIGINT});
    // A closed terminal is a stop too, except under nohup.
    struct sigaction hangup{};
    ::sigaction(SIGHUP, nullptr, &hangup);
    if (hangup.sa_handler == SIG_DFL) catch_signals({SIGHUP});
  });
}

Requests Agent::Core::poll_requests(std::span<double> maxima) {
  catch_stop_signals();
  std::vector<double> votes{static_cast<double>(stop_signal), save_requested ? 1.0 : 0.0};
  votes.insert(votes.end(), maxima.begin(), maxima.end());
  votes = control_->reduce_numbers(votes, Reduction::max);
  std::ranges::copy(std::span(votes).last(maxima.size()), maxima.begin());
  const bool save = votes[1] > 0;
  // Cleared after the vote: one signal to all ranks is one request, even if some got it late.
  if (save) save_requested = false;
  return {save, static_cast<int>(votes[0])};
}

Group Agent::Core::connect(const std::vector<int64_t>& ranks, const BackendFactory& factory,
                           Heartbeat* heartbeat, GroupLinks links) {
  const std::string name = fmt::format("{}/{}", connections_++, ranks.front());
  if (ranks.size() == 1) return {};
  const auto rank = static_cast<int>(std::ranges::find(ranks, env_.rank) - ranks.begin());
  const auto size = static_cast<int>(ranks.size());
  heartbeat_.begin_wait();
  auto transport =
      network_->connect(name, rank, size, factory, factory && watch_ ? &*watch_ : nullptr);
  heartbeat_.end_wait();
  return {rank, size, std::move(transport), heartbeat, std::move(links)};
}

std::vector<int64_t> Agent::Core::all_ranks() const {
  std::vector<int64_t> ranks(env_.world_size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace xlaunch
