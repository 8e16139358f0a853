#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "env/worker/worker_env.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

// The copies of this command that another program has started, and this one's place among them.
struct Tasks {
  // "srun", "mpirun", "torchrun"...
  std::string starter;
  // The variables that gave the rank and the number of tasks.
  Setting rank;
  Setting size;
  // Without the store's address and port.
  WorkerEnv place;
  // If false, `place` holds the fewest nodes that its other numbers allow, or a guess.
  bool knows_nodes = true;
  // The machine of task 0. It may ask the name service, and refuses if there is no telling.
  std::function<Setting()> first_host;
  // The names of the other nodes than task 0's, if the starter tells them.
  std::vector<std::string> later_hosts;
  // Derived from the job's id, so that jobs on one machine keep apart.
  std::optional<Setting> port;
};

// Each is empty unless its program has started this process, and refuses variables that are
// missing or contradict each other.
std::optional<Tasks> find_srun_tasks();
std::optional<Tasks> find_mpirun_tasks();
// torchrun, Ray Train, or anything else that sets RANK and WORLD_SIZE.
std::optional<Tasks> find_launcher_tasks();

// In a pod of a Kubernetes Indexed Job, gives a job of several nodes its node rank and the first
// pod's address, where the settings lack them.
void read_indexed_job(Settings& settings);

// Whether this process descends from a worker of Ray's.
bool is_under_ray();

// What the readers share.

std::optional<Setting> find_variable(const char* name);
// Refuses a variable that is missing although `beside` is set.
Setting require_variable(const char* name, const Setting& beside);
// Sets what no flag or variable has. One file serves every node and job, so its value yields.
void fill_in(Settings& settings, const char* name, const std::function<Setting()>& find);
// Below the ports that the kernel hands out, and torchrun's usual ones.
Setting port_for(uint64_t job_number, std::string source);
// Reads the rank and the size.
Tasks count_tasks(std::string starter, const char* rank_name, const Setting& size);
// For a starter that tells the number of tasks on this node, and perhaps that of the nodes.
void place_on_node(Tasks& tasks, const Setting& local_rank, const Setting& local_size,
                   const std::optional<Setting>& nodes, const std::optional<Setting>& node_rank);

}  // namespace xlaunch
