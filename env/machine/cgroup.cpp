#include "env/machine/cgroup.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>

#include "env/base/file.h"
#include "env/machine/devices.h"
#include "env/machine/machine.h"

namespace xlaunch {
namespace {

std::optional<double> read_cpu_quota(const fs::path& folder) {
  auto text = read_kernel_file(folder / "cpu.max");
  if (!text) {
    text = read_kernel_file(folder / "cpu.cfs_quota_us").value_or("") + " " +
           read_kernel_file(folder / "cpu.cfs_period_us").value_or("");
  }
  char* rest = nullptr;
  const double quota = std::strtod(text->c_str(), &rest);
  const double period = std::strtod(rest, nullptr);
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::vector<fs::path> Cgroup::folders(std::string_view controller) const {
  fs::path mount = root_ / "sys/fs/cgroup";
  fs::path group;
  // Lines read "4:cpu,cpuacct:/path" in version 1, which wins where both are mounted, or
  // "0::/path".
  std::istringstream lines(read_kernel_file(root_ / "proc/self/cgroup").value_or(""));
  for (std::string id, names, path; std::getline(lines, id, ':') &&
                                    std::getline(lines, names, ':') && std::getline(lines, path);) {
    if (names.empty()) group = path;
    if (("," + names + ",").find("," + std::string(controller) + ",") != std::string::npos) {
      mount /= controller;
      group = path;
      break;
    }
  }
  // A container may see its own group at the mount point, under a path that does not exist.
  std::vector<fs::path> result;
  for (group = group.relative_path(); !group.empty(); group = group.parent_path()) {
    result.push_back(mount / group);
  }
  result.push_back(mount);
  return result;
}

std::optional<double> Cgroup::cpu_quota() const {
  std::optional<double> tightest;
  for (const fs::path& folder : folders("cpu")) {
    const auto quota = read_cpu_quota(folder);
    if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

std::optional<int64_t> Cgroup::memory_headroom() const {
  std::optional<int64_t> tightest;
  for (const fs::path& folder : folders("memory")) {
    auto limit = read_counter(folder / "memory.max", "");
    if (!limit) limit = read_counter(folder / "memory.limit_in_bytes", "");
    if (limit.value_or(0) <= 0) continue;
    auto used = read_counter(folder / "memory.stat", "anon ");
    if (!used) used = read_counter(folder / "memory.stat", "total_rss ");
    const int64_t headroom = *limit - used.value_or(0);
    tightest = std::min(headroom, tightest.value_or(headroom));
  }
  return tightest;
}

int64_t Cgroup::oom_kills() const {
  for (const fs::path& folder : folders("memory")) {
    for (const char* name : {"memory.events", "memory.oom_control"}) {
      if (const auto kills = read_counter(folder / name, "oom_kill ")) return *kills;
    }
  }
  return read_counter(root_ / "proc/vmstat", "oom_kill ").value_or(0);
}

}  // namespace xlaunch
