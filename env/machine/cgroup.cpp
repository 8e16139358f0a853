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

// 0 for none.
int64_t read_memory_limit(const fs::path& folder) {
  const auto limit = read_counter(folder / "memory.max", "");
  return limit ? *limit : read_counter(folder / "memory.limit_in_bytes", "").value_or(0);
}

// Version 1 has the figure that includes the groups below under another name.
int64_t read_memory_use(const fs::path& folder, const char* name, const char* old_name) {
  const auto bytes = read_counter(folder / "memory.stat", old_name);
  return bytes ? *bytes : read_counter(folder / "memory.stat", name).value_or(0);
}

void add_members(const fs::path& folder, std::vector<int>& pids) {
  std::istringstream listed(read_kernel_file(folder / "cgroup.procs").value_or(""));
  for (int pid = 0; listed >> pid;) pids.push_back(pid);
  std::error_code gone;
  for (const auto& entry : fs::directory_iterator(folder, gone)) {
    if (entry.is_directory(gone)) add_members(entry.path(), pids);
  }
}

}  // namespace

std::vector<int> MemoryLimit::members() const {
  std::vector<int> pids;
  if (!group.empty()) add_members(group, pids);
  return pids;
}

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
    const int64_t limit = read_memory_limit(folder);
    if (limit <= 0) continue;
    const int64_t headroom = limit - read_memory_use(folder, "anon ", "total_rss ") -
                             read_memory_use(folder, "shmem ", "total_shmem ");
    tightest = std::min(headroom, tightest.value_or(headroom));
  }
  return tightest;
}

MemoryLimit Cgroup::memory_limit() const {
  const auto of_machine = [&](const char* label) {
    return read_counter(root_ / "proc/meminfo", label).value_or(0) * 1024;
  };
  const int64_t machine_bytes = of_machine("MemTotal:");
  MemoryLimit nearest{machine_bytes, of_machine("Shmem:")};
  int64_t least_headroom = of_machine("MemAvailable:");
  for (const fs::path& folder : folders("memory")) {
    const int64_t limit = read_memory_limit(folder);
    if (limit <= 0 || limit >= machine_bytes) continue;
    const int64_t shared = read_memory_use(folder, "shmem ", "total_shmem ");
    const int64_t headroom = limit - shared - read_memory_use(folder, "anon ", "total_rss ");
    if (headroom >= least_headroom) continue;
    least_headroom = headroom;
    nearest = {limit, shared, folder};
  }
  return nearest;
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
