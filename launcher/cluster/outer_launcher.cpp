// torchrun's variables, which Ray Train and most other launchers set too.

#include <limits>

#include "env/base/text.h"
#include "launcher/cluster/tasks.h"

namespace xlaunch {

bool is_under_ray() {
  return get_variable("RAY_JOB_ID") || get_variable("RAY_RAYLET_PID");
}

std::optional<Tasks> find_launcher_tasks() {
  auto size = find_variable("WORLD_SIZE");
  if (!size) {
    // Shell profiles and images often hold a stray zero.
    for (const char* name : {"RANK", "LOCAL_RANK"}) {
      const auto rank = find_variable(name);
      if (rank && rank->value != "0" && rank->value != "-1") require_variable("WORLD_SIZE", *rank);
    }
    return std::nullopt;
  }
  const auto run_id = get_variable("TORCHELASTIC_RUN_ID");
  const char* starter = run_id ? "torchrun" : is_under_ray() ? "Ray Train" : "the outer launcher";
  Tasks tasks = count_tasks(starter, "RANK", *size);

  // PyTorch itself needs neither of these. Without both, every rank counts as a node.
  const auto local_rank = find_variable("LOCAL_RANK");
  auto local_size = find_variable("LOCAL_WORLD_SIZE");
  if (local_size) {
    const auto group_rank = find_variable("GROUP_RANK");
    place_on_node(tasks, require_variable("LOCAL_RANK", *local_size), *local_size,
                  find_variable("GROUP_WORLD_SIZE"),
                  group_rank ? group_rank : find_variable("NODE_RANK"));
  } else {
    const Setting index = local_rank.value_or(Setting{"0", "LOCAL_RANK"});
    const int least = index.to_int(0, tasks.place.rank) + 1;
    place_on_node(tasks, index, {std::to_string(least), "LOCAL_WORLD_SIZE"}, {}, {});
    tasks.knows_nodes = false;
  }

  tasks.place.use_agent_store = get_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  tasks.place.run_id = run_id.value_or("none");
  if (const auto restarts = find_variable("TORCHELASTIC_RESTART_COUNT")) {
    tasks.place.attempt = restarts->to_int(0, std::numeric_limits<int>::max());
  }
  tasks.first_host = [size] { return require_variable("MASTER_ADDR", *size); };
  return tasks;
}

}  // namespace xlaunch
