#include "env/machine/devices.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/machine/gpus.h"

namespace xlaunch {
namespace {

constexpr int most_cpus = 8192;

std::string field_of(const std::string& information, std::string_view label) {
  const size_t start = information.find(label);
  if (start == std::string::npos) return "";
  const std::string_view rest = std::string_view(information).substr(start + label.size());
  return std::string(trim(rest.substr(0, rest.find('\n'))));
}

// "0-3,8"
std::vector<int> parse_cpu_list(const std::string& text) {
  std::vector<int> cpus;
  std::istringstream ranges(text);
  for (int first = 0; ranges >> first; ranges.ignore()) {
    int last = first;
    if (ranges.peek() == '-') ranges.ignore() >> last;
    for (int cpu = first; cpu <= std::min(last, most_cpus); ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

// A container's /proc lists all of the host's GPUs, but its /dev holds only its own, and a device
// cgroup lets only those be opened.
std::vector<Gpu> cards_in_proc(const fs::path& root) {
  std::map<std::string, Gpu> by_bus_id;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(root / "proc/driver/nvidia/gpus", absent)) {
    const std::string information = read_kernel_file(entry.path() / "information").value_or("");
    const fs::path device = root / ("dev/nvidia" + field_of(information, "Device Minor:"));
    if (::access(device.c_str(), R_OK | W_OK) != 0) continue;
    const std::string bus_id = to_lower(entry.path().filename().string());
    const fs::path cpu_list = root / "sys/bus/pci/devices" / bus_id / "local_cpulist";
    by_bus_id[bus_id] = {.name = field_of(information, "Model:"),
                         .uuid = field_of(information, "GPU UUID:"),
                         .near_cpus = parse_cpu_list(read_kernel_file(cpu_list).value_or(""))};
  }
  std::vector<Gpu> cards;
  for (auto& [bus_id, card] : by_bus_id) {
    card.index = static_cast<int>(cards.size());
    cards.push_back(std::move(card));
  }
  return cards;
}

std::vector<std::string> visible_gpus() {
  return visible_gpus(installed_gpus());
}

bool has_accelerator() {
  const auto exists = [](const char* device) { return fs::exists(fs::path("/dev") / device); };
  return !visible_gpus().empty() ||
         std::ranges::any_of(std::array{"kfd", "dxg", "accel", "dri/renderD128", "davinci_manager",
                                        "neuron0", "cambricon_ctl", "nvgpu"},
                             exists);
}

std::vector<int> allowed_cpus() {
  std::array<cpu_set_t, most_cpus / CPU_SETSIZE> mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    fail_with_errno("cannot list the CPUs");
  }
  std::vector<int> cpus;
  for (int cpu = 0; cpu < most_cpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

std::optional<std::string> read_kernel_file(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 4096> block{};
  for (;;) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count < 0) return std::nullopt;
    if (count == 0) return content;
    content.append(block.data(), count);
  }
}

}  // namespace xlaunch
