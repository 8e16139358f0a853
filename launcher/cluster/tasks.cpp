#include "launcher/cluster/tasks.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/rendezvous_options.h"

namespace xlaunch {
namespace {

// Below `count`, which another variable gave.
int index_within(const Setting& index, int count, const Setting& source) {
  const int value = index.to_int(0, node_limit);
  if (value >= count) {
    index.reject(fmt::format("is outside {}; let one launcher set both", source.quoted()));
  }
  return value;
}

}  // namespace

std::optional<Setting> find_variable(const char* name) {
  const auto value = get_variable(name);
  if (!value) return std::nullopt;
  return Setting{*value, name, Setting::Origin::variable};
}

Setting require_variable(const char* name, const Setting& beside) {
  if (auto setting = find_variable(name)) return *setting;
  refuse(
      "{} is set but {} is not; pass on all of the launcher's variables, or add "
      "--ignore_scheduler",
      beside.quoted(), name);
}

void fill_in(Settings& settings, const char* name, const std::function<Setting()>& find) {
  const Setting* given = find_setting(settings, name);
  if (given != nullptr && given->origin != Setting::Origin::accelerate_file) return;
  Setting found = find();
  if (given != nullptr && given->value != found.value && !is_switched_on(settings, "quiet")) {
    notice("{} overrides {}", found.quoted(), given->quoted());
  }
  settings.insert_or_assign(name, std::move(found));
}

Setting port_for(uint64_t job_number, std::string source) {
  return {std::to_string(20000 + job_number % 9000), std::move(source), Setting::Origin::variable};
}

Tasks count_tasks(std::string starter, const char* rank_name, const Setting& size) {
  Tasks tasks{
      .starter = std::move(starter), .rank = require_variable(rank_name, size), .size = size};
  tasks.place.world_size = size.to_int(1, node_limit);
  tasks.place.rank = index_within(tasks.rank, tasks.place.world_size, size);
  return tasks;
}

void place_on_node(Tasks& tasks, const Setting& local_rank, const Setting& local_size,
                   const std::optional<Setting>& nodes, const std::optional<Setting>& node_rank) {
  WorkerEnv& place = tasks.place;
  const auto contradict = [](const Setting& setting, const Setting& other) {
    setting.reject(fmt::format("cannot hold with {}; let one launcher set both", other.quoted()));
  };
  place.local_world_size = local_size.to_int(1, node_limit);
  if (place.local_world_size > place.world_size) contradict(local_size, tasks.size);
  place.local_rank = index_within(local_rank, place.local_world_size, local_size);
  if (place.local_rank > place.rank) contradict(local_rank, tasks.rank);

  const int elsewhere = place.world_size - place.local_world_size;
  tasks.knows_nodes = nodes || elsewhere == 0;
  place.node_count = nodes ? nodes->to_int(1, node_limit)
                           : 1 + (elsewhere + place.local_world_size - 1) / place.local_world_size;
  if (place.node_count > elsewhere + 1 || (place.node_count == 1 && elsewhere > 0)) {
    nodes->reject(fmt::format("cannot hold with {} and {}; let one launcher set them all",
                              tasks.size.quoted(), local_size.quoted()));
  }
  const int index = !node_rank ? place.rank / place.local_world_size
                    : nodes    ? index_within(*node_rank, place.node_count, *nodes)
                               : node_rank->to_int(0, node_limit);
  place.node_rank = std::min(index, place.node_count - 1);
}

}  // namespace xlaunch
