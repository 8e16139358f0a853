#include "launcher/cluster/slurm.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/devices.h"
#include "launcher/cluster/slurm_lists.h"
#include "launcher/rendezvous/socket.h"

namespace xlaunch {
namespace {

constexpr int no_limit = std::numeric_limits<int>::max();

int count_in(const char* name) {
  const auto setting = find_variable(name);
  return setting ? setting->to_int(0, no_limit) : 0;
}

// A shell that salloc or `srun --pty` opens belongs to a step too, but what is typed into it runs
// only once.
bool is_task_of_step() {
  const auto step = get_variable("SLURM_STEP_ID");
  const bool is_numbered = step && step->size() < 10 && !step->starts_with('-');
  const bool is_typed = get_variable("SLURM_PTY_PORT") &&
                        get_variable("SLURM_TASK_PID") != std::to_string(::getpid());
  return is_numbered && !is_typed;
}

// A node's name need not be a host's: slurm.conf may give its address apart. A batch script runs
// on the first node, so there srun's own address will do.
Setting address_of_first(const Setting& list, const std::string& name, bool is_here) {
  if (!resolve(name, 0).empty()) return {name, list.source, Setting::Origin::variable};
  const auto srun = find_variable("SLURM_LAUNCH_NODE_IPADDR");
  if (srun && (!is_here || is_this_machine(srun->value))) return *srun;
  list.reject(
      fmt::format("begins with {}, which has no address; give it with --master_addr", name));
}

}  // namespace

std::optional<Tasks> find_srun_tasks() {
  if (!is_task_of_step()) return std::nullopt;
  const Setting step = *find_variable("SLURM_STEP_ID");
  const auto need = [&](const char* name) { return require_variable(name, step); };
  Tasks tasks = count_tasks("srun", "SLURM_PROCID", need("SLURM_STEP_NUM_TASKS"));

  const Setting list = need("SLURM_STEP_NODELIST");
  const Setting shares = need("SLURM_STEP_TASKS_PER_NODE");
  const std::vector<std::string> hosts = expand_hosts(list);
  const std::vector<int> counts = expand_counts(shares);
  if (counts.size() != hosts.size() ||
      std::reduce(counts.begin(), counts.end()) != tasks.place.world_size) {
    shares.reject(fmt::format("does not match {} and {}; let srun set them", list.quoted(),
                              tasks.size.quoted()));
  }
  const Setting node = need("SLURM_NODEID");
  const int here = counts[node.to_int(0, static_cast<int>(hosts.size()) - 1)];
  place_on_node(tasks, need("SLURM_LOCALID"), {std::to_string(here), "this node's tasks"},
                Setting{std::to_string(hosts.size()), "the step's nodes"}, node);

  const Setting job = need("SLURM_JOB_ID");
  tasks.place.run_id = fmt::format("slurm-{}.{}", job.value, step.value);
  // Neighbouring jobs, and the steps of one, may share a node.
  constexpr uint64_t ports_per_job = 61;
  tasks.port = port_for(job.to_int(0, no_limit) * ports_per_job + step.to_int(0, no_limit),
                        "from SLURM_JOB_ID");
  tasks.later_hosts.assign(hosts.begin() + 1, hosts.end());
  tasks.first_host = [list, name = hosts.front(), is_here = tasks.place.node_rank == 0] {
    return address_of_first(list, name, is_here);
  };
  return tasks;
}

int slurm_gpus_on_node() {
  return count_in("SLURM_GPUS_ON_NODE");
}

int slurm_cpus_of_task(const Tasks& tasks) {
  const int granted = count_in("SLURM_CPUS_PER_TASK");
  return granted > 0 ? granted : count_in("SLURM_CPUS_ON_NODE") / tasks.place.local_world_size;
}

void name_idle_parts(const Tasks& tasks, const LaunchOptions& options) {
  const WorkerEnv& place = tasks.place;
  const int nodes = count_in("SLURM_JOB_NUM_NODES");
  if (options.rendezvous.max_nodes < nodes || (options.outer && place.node_count < nodes)) {
    notice("this step runs on {} of the allocation's {} nodes; srun --nodes={} uses all",
           place.node_count, nodes, nodes);
  }
  const int workers = options.outer ? place.local_world_size : options.local_workers;
  if (const int gpus = slurm_gpus_on_node(); workers < gpus || (options.cpu && gpus > 0)) {
    notice("this job uses {} of the {} GPUs that Slurm has granted on this node",
           options.cpu ? 0 : workers, gpus);
  }
  const auto granted = find_variable("SLURM_JOB_CPUS_PER_NODE");
  const int usable_cpus =
      std::min(slurm_cpus_of_task(tasks), static_cast<int>(allowed_cpus().size()));
  if (!granted || usable_cpus == 0 || place.node_count != nodes) return;
  const int cpus = expand_counts(*granted).front();
  if (const int fair = cpus / place.local_world_size; usable_cpus < fair) {
    notice(
        "each task may use {} of the {} CPUs that Slurm has granted on this node; give srun "
        "--cpus-per-task={}",
        usable_cpus, cpus, fair);
  }
}

void compare_with_allocation(const LaunchOptions& options) {
  const auto allocated = find_variable("SLURM_JOB_NUM_NODES");
  if (!allocated || !options.is_left_to_itself) return;
  const int nodes = allocated->to_int(1, no_limit);
  if (options.rendezvous.min_nodes > nodes) {
    notice("WARNING: {} contradicts {}, so the job waits for nodes from elsewhere",
           options.given.at("nnodes").quoted(), allocated->quoted());
  }
  if (options.rendezvous.max_nodes == 1 && nodes > 1 &&
      !is_switched_on(options.given, "standalone")) {
    notice(
        "WARNING: {} but only this node will work; put `srun --ntasks-per-node=1` before the "
        "command, or add --standalone",
        allocated->quoted());
  }
}

}  // namespace xlaunch
