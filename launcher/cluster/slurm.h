#pragma once

#include "launcher/cluster/tasks.h"
#include "launcher/options/options.h"

namespace xlaunch {

// What Slurm has granted; 0 if it does not say.
int slurm_gpus_on_node();
int slurm_cpus_of_task(const Tasks& tasks);

// Tells of the nodes, GPUs and CPUs of the allocation that srun's tasks will not use.
void name_idle_parts(const Tasks& tasks, const LaunchOptions& options);

// Warns of a job whose nodes are not those of the allocation in which it was started without srun.
void compare_with_allocation(const LaunchOptions& options);

}  // namespace xlaunch
