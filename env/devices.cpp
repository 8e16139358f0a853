#include "env/devices.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <sstream>

#include "env/error.h"
#include "env/file.h"
#include "env/text.h"

namespace xlaunch {
namespace {

constexpr int most_cpus = 8192;

bool is_index(std::string_view text) {
  return !text.empty() && text.size() < 6 &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isdigit(c) != 0; });
}

std::string field_of(const std::string& information, std::string_view label) {
  const size_t start = information.find(label);
  if (start == std::string::npos) return "";
  const std::string_view rest = std::string_view(information).substr(start + label.size());
  return std::string(trim(rest.substr(0, rest.find('\n'))));
}

struct Gpu {
  std::string bus_id;
  std::string uuid;
};

// In the order of the PCI bus. A container's /proc lists all of the host's GPUs, but its /dev holds
// only its own, and a device cgroup lets only those be opened.
std::vector<Gpu> installed_gpus(const fs::path& root) {
  std::vector<Gpu> gpus;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(root / "proc/driver/nvidia/gpus", absent)) {
    const std::string information = read_kernel_file(entry.path() / "information").value_or("");
    const fs::path device = root / ("dev/nvidia" + field_of(information, "Device Minor:"));
    if (::access(device.c_str(), R_OK | W_OK) != 0) continue;
    gpus.push_back(
        {to_lower(entry.path().filename().string()), field_of(information, "GPU UUID:")});
  }
  std::ranges::sort(gpus, {}, &Gpu::bus_id);
  return gpus;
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

std::vector<std::string> visible_gpus(const fs::path& root) {
  const size_t installed = installed_gpus(root).size();
  std::vector<std::string> gpus;
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  if (chosen == nullptr) {
    for (size_t index = 0; index < installed; ++index) gpus.push_back(std::to_string(index));
    return gpus;
  }
  // WSL has no /proc/driver, so there the variable is all there is to go by.
  const bool uncounted = fs::exists(root / "dev/dxg");
  std::istringstream entries(chosen);
  for (std::string entry; std::getline(entries, entry, ',');) {
    entry = trim(entry);
    const bool by_uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
    const bool exists = is_index(entry) ? uncounted || std::stoul(entry) < installed
                                        : by_uuid && (uncounted || installed > 0);
    if (!exists) break;  // CUDA too ignores all from the first bad entry on.
    gpus.push_back(entry);
  }
  return gpus;
}

bool has_accelerator(const fs::path& root) {
  const auto exists = [&](const char* device) { return fs::exists(root / "dev" / device); };
  return !visible_gpus(root).empty() ||
         std::ranges::any_of(std::array{"kfd", "dxg", "accel", "dri/renderD128", "davinci_manager",
                                        "neuron0", "cambricon_ctl", "nvgpu"},
                             exists);
}

std::vector<int> cpus_near_gpu(std::string_view gpu, const fs::path& root) {
  const std::vector<Gpu> gpus = installed_gpus(root);
  for (size_t index = 0; index < gpus.size(); ++index) {
    if (gpu != std::to_string(index) && !gpus[index].uuid.starts_with(gpu)) continue;
    const fs::path list = root / "sys/bus/pci/devices" / gpus[index].bus_id / "local_cpulist";
    return parse_cpu_list(read_kernel_file(list).value_or(""));
  }
  return {};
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
