#pragma once

#include <deque>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "env/worker/heartbeat.h"
#include "env/worker/worker_env.h"
#include "runtime/comm/device_watch.h"
#include "runtime/comm/group.h"
#include "runtime/comm/mesh.h"
#include "runtime/comm/network.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// Reports `message` and ends the process. It skips destructors, which could wait for peers that
// will never come.
[[noreturn]] void exit_worker(std::string_view message, int status, bool caused_by_peer = false);

class Agent::Core {
 public:
  explicit Core(const AgentOptions& options);

  const WorkerEnv& env() const { return env_; }
  c10::Device device() const { return device_; }
  Heartbeat& heartbeat() { return heartbeat_; }
  // Whether NVLink joins the GPUs within every node.
  bool has_nvlink() const { return has_nvlink_; }

  // All ranks, for small values in host memory.
  Group& control() { return *control_; }
  // All ranks, for tensors on the device.
  Group& world();

  // Groups live as long as the agent, so that an exception never tears one down in mid-collective.
  // Every rank makes its groups in the same order.
  Mesh make_mesh(const MeshShape& shape);
  // Like control(), for the use of one other thread.
  Group& make_background_group();

  // The signal that told this rank to stop, or 0. Only a vote may act on it.
  int own_stop_signal() const;
  // From now on SIGTERM and SIGINT are requests, rather than the end of the process.
  void catch_stop_signals();
  // Each of `maxima` becomes the largest that any rank has, in the same exchange.
  Requests poll_requests(std::span<double> maxima = {});

  // A failure that could not be thrown where it was found; run_worker() throws it at the end.
  std::exception_ptr deferred_failure;

 private:
  // `ranks` rise, and include this one. `overlaps` if the group's callers compute between beginning
  // a collective and waiting for it.
  Group& make_device_group(const std::vector<int64_t>& ranks, bool overlaps);
  Group connect(const std::vector<int64_t>& ranks, const BackendFactory& factory,
                Heartbeat* heartbeat, GroupLinks links = {});
  GroupLinks links_of(const std::vector<int64_t>& ranks) const;
  std::vector<int64_t> all_ranks() const;
  void require_peer_to_peer();

  AgentOptions options_;
  WorkerEnv env_ = WorkerEnv::from_environment();
  Heartbeat heartbeat_;
  c10::Device device_;
  std::optional<DeviceWatch> watch_;
  std::optional<Network> network_;
  std::deque<Group> groups_;
  int64_t connections_ = 0;
  Group* control_ = nullptr;
  Group* world_ = nullptr;
  std::vector<std::string> node_of_rank_;
  bool has_own_backend_ = !options_.backend;
  bool has_nvlink_ = false;
};

}  // namespace xlaunch
