#include "launcher/cluster/tasks.h"

#include <netdb.h>

#include <algorithm>
#include <limits>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/machine.h"
#include "launcher/options/rendezvous_options.h"

// torchrun's variables, which Ray Train and most other launchers set too.

// The variables of a Kubernetes Indexed Job.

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

// The kubelet writes a pod's name within its service into the pod's /etc/hosts.
std::string full_host_name() {
  std::string name = host_name();
  const addrinfo hints{.ai_flags = AI_CANONNAME};
  addrinfo* found = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) return name;
  if (found->ai_canonname != nullptr) name = found->ai_canonname;
  ::freeaddrinfo(found);
  return name;
}

// Pods are called JOB-INDEX.SERVICE.NAMESPACE and so on.
std::string first_pod(const Setting& index) {
  std::string name = full_host_name();
  const size_t dot = name.find('.');
  if (dot == std::string::npos || !name.substr(0, dot).ends_with("-" + index.value)) {
    index.reject(
        fmt::format("but this pod, {}, has no such name in a service; set the pods' subdomain to a "
                    "headless service, or give --master_addr",
                    name));
  }
  return name.replace(dot - index.value.size(), index.value.size(), "0");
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

void read_indexed_job(Settings& settings) {
  const auto index = find_variable("JOB_COMPLETION_INDEX");
  const Setting* nodes = find_setting(settings, "nnodes");
  // Without a number of nodes, each pod is a job of its own, as in a sweep.
  if (!index || nodes == nullptr || nodes->value == "1" || is_switched_on(settings, "standalone")) {
    return;
  }
  fill_in(settings, "node_rank", [&] { return *index; });
  if (settings.contains("rdzv_endpoint")) return;
  fill_in(settings, "master_addr",
          [&] { return Setting{first_pod(*index), "the Indexed Job", Setting::Origin::variable}; });
}

}  // namespace xlaunch
