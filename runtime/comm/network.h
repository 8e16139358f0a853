#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "env/worker/worker_env.h"
#include "runtime/comm/group.h"
#include "xlaunch/backend.h"

namespace xlaunch {

class DeviceWatch;

// The job's c10d store, and the back ends that meet through it.
class Network {
 public:
  // Collective. Rank 0 serves the store to those who hold the workers' key, unless another
  // launcher serves its own.
  Network(const WorkerEnv& env, std::chrono::milliseconds timeout);
  ~Network();

  // Collective over the ranks that pass this `name`, which no other group may use.
  // Without a `factory` the back end is Gloo. One that only queues its work needs a `watch`.
  std::unique_ptr<Transport> connect(const std::string& name, int rank, int size,
                                     const BackendFactory& factory = {},
                                     DeviceWatch* watch = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace xlaunch
