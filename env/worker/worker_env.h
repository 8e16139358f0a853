#pragma once

#include <map>
#include <string>

namespace xlaunch {

// A worker's place in its job, as torchrun's variables carry it.
struct WorkerEnv {
  int rank = 0;
  int world_size = 0;
  int local_rank = 0;
  int local_world_size = 0;
  int node_rank = 0;
  int node_count = 0;
  std::string master_addr;
  int master_port = 0;
  // torchrun's agent already serves the c10d store; otherwise rank 0 does.
  bool use_agent_store = false;
  std::string run_id;
  // 0 at first, and higher after every restart of any kind.
  int attempt = 0;

  // The one source of the world size. Refuses variables that are missing or contradict each other.
  static WorkerEnv from_environment();
  // What from_environment reads.
  std::map<std::string, std::string> variables() const;
};

}  // namespace xlaunch
