#pragma once

#include <string>
#include <vector>

#include "launcher/cluster/tasks.h"
#include "launcher/options/options.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

// Both refuse a malformed list, and one of more than `node_limit` entries.

// "a[08-10],b" is a08, a09, a10 and b. Several brackets in one name multiply.
std::vector<std::string> expand_hosts(const Setting& list);

// "2(x3),1" is 2, 2, 2 and 1.
std::vector<int> expand_counts(const Setting& list);

// What Slurm has granted; 0 if it does not say.
int slurm_gpus_on_node();
int slurm_cpus_of_task(const Tasks& tasks);

// Tells of the nodes, GPUs and CPUs of the allocation that srun's tasks will not use.
void name_idle_parts(const Tasks& tasks, const LaunchOptions& options);

// Warns of a job whose nodes are not those of the allocation in which it was started without srun.
void compare_with_allocation(const LaunchOptions& options);

}  // namespace xlaunch
