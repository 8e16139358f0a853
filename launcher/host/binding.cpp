#include "launcher/host/binding.h"

#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <memory>
#include <tuple>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/machine/cgroup.h"
#include "env/machine/devices.h"
#include "env/machine/gpus.h"

namespace xlaunch {
namespace {

// Loaded on demand and unloaded again, since it brings libxml2 and ICU with it.
class Hwloc {
 public:
  explicit operator bool() const { return library_ != nullptr; }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(::dlsym(library_.get(), name));
  }

 private:
  struct Close {
    void operator()(void* library) const { ::dlclose(library); }
  };
  std::unique_ptr<void, Close> library_{::dlopen("libhwloc.so.15", RTLD_LAZY | RTLD_LOCAL)};
};

#define HWLOC(function) hwloc.find<decltype(function)>(#function)

// `cpu` holds what the ancestors of `object` have said.
void collect(const Hwloc& hwloc, hwloc_obj_t object, Cpu cpu, std::vector<Cpu>& cpus) {
  const auto index = static_cast<int>(object->logical_index);
  if (object->type == HWLOC_OBJ_PACKAGE) cpu.socket = cpu.cache = index;
  if (object->type == HWLOC_OBJ_L3CACHE) cpu.cache = index;
  if (object->type == HWLOC_OBJ_CORE) cpu.core = index;
  if (object->type == HWLOC_OBJ_PU) {
    cpu.id = static_cast<int>(object->os_index);
    if (cpu.core < 0) cpu.core = index;
    cpu.numa_node = HWLOC(hwloc_bitmap_first)(object->nodeset);
    cpus.push_back(cpu);
  }
  for (hwloc_obj_t child = object->first_child; child != nullptr; child = child->next_sibling) {
    collect(hwloc, child, cpu, cpus);
  }
}

std::optional<int> leading_number(std::string_view text) {
  int number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

// The first of the CPUs that share a part stands for that part.
std::optional<int> first_sharer(const fs::path& list) {
  return leading_number(read_kernel_file(list).value_or(""));
}

int numa_node_of(const fs::path& cpu) {
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(cpu, missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) return leading_number(name.substr(4)).value_or(0);
  }
  return 0;
}

using Cpus = std::vector<Cpu>;

std::vector<int> distinct(const Cpus& cpus, int Cpu::* part) {
  std::vector<int> values;
  for (const Cpu& cpu : cpus) {
    if (values.empty() || values.back() != cpu.*part) values.push_back(cpu.*part);
  }
  return values;
}

Cpus select(const Cpus& cpus, int Cpu::* part, const std::set<int>& values) {
  Cpus selected;
  std::ranges::copy_if(cpus, std::back_inserter(selected),
                       [&](const Cpu& cpu) { return values.contains(cpu.*part); });
  return selected;
}

// The `index`th of `count` slices: of cores, or else of hardware threads. Empty if both are too
// few.
Cpus slice(const Cpus& pool, size_t index, size_t count) {
  for (const auto part : {&Cpu::core, &Cpu::id}) {
    const std::vector<int> units = distinct(pool, part);
    if (units.size() < count) continue;
    const auto bound = [&](size_t slice) {
      return units.begin() + static_cast<ptrdiff_t>(slice * units.size() / count);
    };
    return select(pool, part, {bound(index), bound(index + 1)});
  }
  return {};
}

Cpus widen(const Cpus& share, const Cpus& topology, Binding binding) {
  if (binding == Binding::none) return {};
  if (binding == Binding::exclusive) return share;
  const auto part = binding == Binding::node     ? &Cpu::numa_node
                    : binding == Binding::socket ? &Cpu::socket
                                                 : &Cpu::cache;
  const std::vector<int> touched = distinct(share, part);
  return select(topology, part, {touched.begin(), touched.end()});
}

Cpus flat_topology(const std::vector<int>& allowed) {
  Cpus cpus;
  for (const int id : allowed) cpus.push_back({.id = id, .core = id});
  return cpus;
}

}  // namespace

std::vector<Cpu> load_topology(const std::vector<int>& allowed) {
  const Hwloc hwloc;
  hwloc_topology_t topology = nullptr;
  if (!hwloc || HWLOC(hwloc_topology_init)(&topology) != 0) return {};
  // The x86 back end visits every CPU in turn, which is slow on a busy machine; Linux knows enough.
  if (const auto set_components = HWLOC(hwloc_topology_set_components)) {
    set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  }
  HWLOC(hwloc_topology_set_icache_types_filter)(topology, HWLOC_TYPE_FILTER_KEEP_NONE);

  std::vector<Cpu> cpus;
  if (HWLOC(hwloc_topology_load)(topology) == 0) {
    collect(hwloc, HWLOC(hwloc_get_obj_by_depth)(topology, 0, 0), {.core = -1}, cpus);
  }
  HWLOC(hwloc_topology_destroy)(topology);
  std::erase_if(cpus, [&](const Cpu& cpu) { return !std::ranges::binary_search(allowed, cpu.id); });
  return cpus;
}

std::vector<Cpu> read_kernel_topology(const std::vector<int>& allowed, const fs::path& root) {
  std::vector<Cpu> cpus;
  for (const int id : allowed) {
    const fs::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(id));
    const auto core = first_sharer(folder / "topology/thread_siblings_list");
    const auto socket = first_sharer(folder / "topology/core_siblings_list");
    if (!core || !socket) return {};
    cpus.push_back(
        {.id = id,
         .core = *core,
         .cache = first_sharer(folder / "cache/index3/shared_cpu_list").value_or(*socket),
         .numa_node = numa_node_of(folder),
         .socket = *socket});
  }
  std::ranges::sort(cpus, {}, [](const Cpu& cpu) {
    return std::tuple(cpu.socket, cpu.numa_node, cpu.cache, cpu.core, cpu.id);
  });
  return cpus;
}

std::vector<CpuShare> divide_cpus(const Cpus& topology, const std::vector<std::vector<int>>& near,
                                  Binding binding, std::optional<double> quota) {
  const size_t workers = near.size();
  std::vector<Cpus> shares;
  for (auto own = near.begin(); own != near.end(); ++own) {
    shares.push_back(slice(select(topology, &Cpu::id, {own->begin(), own->end()}),
                           std::count(near.begin(), own, *own), std::ranges::count(near, *own)));
  }
  // A scheduler may have granted CPUs that are far from the GPUs.
  if (std::ranges::any_of(shares, &Cpus::empty)) {
    for (size_t index = 0; index < workers; ++index) {
      shares[index] = slice(topology, index, workers);
    }
  }

  std::vector<CpuShare> result(workers);
  for (size_t index = 0; index < workers; ++index) {
    for (const Cpu& cpu : widen(shares[index], topology, binding)) {
      result[index].cpus.push_back(cpu.id);
    }
    auto threads = static_cast<double>(distinct(shares[index], &Cpu::core).size());
    if (quota) threads = std::min(threads, std::floor(*quota / static_cast<double>(workers)));
    result[index].threads = std::max(static_cast<int>(threads), 1);
  }
  return result;
}

std::vector<CpuShare> share_cpus(const LaunchOptions& options) {
  const auto workers = static_cast<size_t>(options.local_workers);
  const bool asked = options.given.contains("numa_binding");
  const Binding binding = workers == 1 && !asked ? Binding::none : options.binding;
  const std::vector<int> allowed = allowed_cpus();

  std::vector<std::vector<int>> near(workers);
  for (size_t index = 0; index < std::min(workers, options.gpus.size()); ++index) {
    if (const Gpu* gpu = find_gpu(installed_gpus(), options.gpus[index])) {
      near[index] = gpu->near_cpus;
    }
  }
  // hwloc takes milliseconds to load, so it is left out where it cannot change the answer.
  Cpus topology;
  if (asked || (workers > 1 && allowed.size() > workers)) {
    topology = load_topology(allowed);
    if (topology.empty()) topology = read_kernel_topology(allowed);
    if (topology.empty()) {
      notice("found no libhwloc and no topology in /sys; dividing the CPUs by their numbers");
    }
  }
  if (topology.empty()) topology = flat_topology(allowed);
  return divide_cpus(topology, near, binding, Cgroup().cpu_quota());
}

}  // namespace xlaunch
