#include "launcher/cluster/slurm.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <limits>
#include <numeric>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/devices.h"
#include "env/net/address.h"
#include "launcher/options/rendezvous_options.h"

namespace xlaunch {
namespace {

using Names = std::vector<std::string>;

constexpr size_t longest_name = 255;

class ListReader {
 public:
  ListReader(const Setting& list, std::string_view example)
      : list_(list), example_(example), rest_(list.value) {}

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view text = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(text.size());
    return text;
  }

  int64_t number(std::string_view digits, int64_t highest) const {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    require(error == std::errc() && end == digits.data() + digits.size() && value >= 0 &&
            value <= highest);
    return value;
  }

  void require(bool holds) const {
    if (!holds) list_.reject(fmt::format("is not a list such as {}; let Slurm set it", example_));
  }

  void require_room(size_t entries) const {
    if (entries <= node_limit) return;
    list_.reject(fmt::format("holds more than the {} nodes that a job can have", node_limit));
  }

  bool at_end() const { return rest_.empty(); }

 private:
  const Setting& list_;
  std::string_view example_;
  std::string_view rest_;
};

// What follows an opening bracket. A range is padded to the width of its first number.
Names read_ranges(ListReader& reader) {
  constexpr int64_t highest = std::numeric_limits<int64_t>::max() / 2;
  Names numbers;
  do {
    const std::string_view digits = reader.take_until("-,]");
    const int64_t first = reader.number(digits, highest);
    const int64_t last = reader.take("-") ? reader.number(reader.take_until(",]"), highest) : first;
    reader.require(first <= last && digits.size() <= longest_name);
    reader.require_room(numbers.size() + (last - first) + 1);
    for (int64_t number = first; number <= last; ++number) {
      numbers.push_back(fmt::format("{:0{}}", number, digits.size()));
    }
  } while (reader.take(","));
  reader.require(reader.take("]"));
  return numbers;
}

Names read_name(ListReader& reader) {
  Names names = {std::string(reader.take_until("[],"))};
  while (reader.take("[")) {
    const Names numbers = read_ranges(reader);
    const std::string_view suffix = reader.take_until("[],");
    reader.require(names.back().size() + suffix.size() <= longest_name);
    reader.require_room(names.size() * numbers.size());
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) {
        longer.push_back(fmt::format("{}{}{}", name, number, suffix));
      }
    }
    names = std::move(longer);
  }
  reader.require(!names.front().empty());
  return names;
}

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
  if (!addresses_of(name).empty()) return {name, list.source, Setting::Origin::variable};
  const auto srun = find_variable("SLURM_LAUNCH_NODE_IPADDR");
  if (srun && (!is_here || is_this_machine(srun->value))) return *srun;
  list.reject(
      fmt::format("begins with {}, which has no address; give it with --master_addr", name));
}

}  // namespace

Names expand_hosts(const Setting& list) {
  ListReader reader(list, "gpu[01-04,07],login");
  Names hosts;
  do {
    std::ranges::move(read_name(reader), std::back_inserter(hosts));
    reader.require_room(hosts.size());
  } while (reader.take(","));
  reader.require(reader.at_end());
  return hosts;
}

std::vector<int> expand_counts(const Setting& list) {
  constexpr int highest = 65535;
  ListReader reader(list, "8(x3),4");
  std::vector<int> counts;
  do {
    const int64_t count = reader.number(reader.take_until("(,"), highest);
    int64_t repeats = 1;
    if (reader.take("(x")) {
      repeats = reader.number(reader.take_until(")"), std::numeric_limits<int>::max());
      reader.require(reader.take(")") && repeats > 0);
    }
    reader.require_room(counts.size() + repeats);
    counts.insert(counts.end(), repeats, static_cast<int>(count));
  } while (reader.take(","));
  reader.require(reader.at_end());
  return counts;
}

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
