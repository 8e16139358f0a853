#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "launcher/host/binding.h"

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

}  // namespace xlaunch
