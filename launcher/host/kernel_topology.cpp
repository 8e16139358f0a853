#include "launcher/host/kernel_topology.h"

#include <algorithm>
#include <charconv>
#include <tuple>

#include "env/base/file.h"
#include "env/machine/devices.h"

namespace xlaunch {
namespace {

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

}  // namespace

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

}  // namespace xlaunch
