#pragma once

#include <optional>

#include "launcher/cluster/tasks.h"
#include "launcher/options/options.h"

namespace xlaunch {

// Under another launcher's variables xlaunch's own worker is one rank, whereas a user's program is
// launched anew, as torchrun would.
enum class Workload { native, program };

// Merges `flags` over PET_* variables over accelerate's file, and announces each override. What
// they leave open about the layout comes from the scheduler.
LaunchOptions resolve_launch_options(const Settings& flags, Workload workload = Workload::native);

// What Slurm, mpirun, Kubernetes or an outer launcher has decided about this launch.
class Scheduler {
 public:
  // Writes the layout into `settings`, but leaves those that contradict it as they are, with a
  // warning. Refuses them if they could not work.
  Scheduler(Settings& settings, Workload workload);

  // For options that were resolved from those settings.
  void complete(LaunchOptions& options) const;

 private:
  void settle(Settings& settings);
  void settle_as_node(Settings& settings);
  void settle_as_rank(Settings& settings);
  void fill_in_address(Settings& settings);
  void take_all_nodes(Settings& settings, const Tasks& tasks);

  std::optional<Tasks> tasks_;
  bool is_ignored_ = false;
  bool is_overruled_ = false;
  bool is_rank_ = false;
  bool has_chosen_address_ = false;
  // See RendezvousOptions.
  bool has_all_nodes_ = false;
  bool is_first_task_ = false;
  std::string objection_;
};

// Refuses an --nnodes that leaves no room for exactly `nodes`. `reason` says who decided on those.
void require_node_count(const Settings& settings, int nodes, std::string_view reason);

}  // namespace xlaunch
