#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace xlaunch {

// The limits and counters of this process's control group, of version 1 or 2.
class Cgroup {
 public:
  // `root` stands for "/", so that tests can describe a machine in a folder.
  explicit Cgroup(std::filesystem::path root = "/") : root_(std::move(root)) {}

  // How many CPUs' worth of time the tightest quota allows.
  std::optional<double> cpu_quota() const;
  // How many more bytes the tightest limit allows, counting the page cache as free.
  std::optional<int64_t> memory_headroom() const;
  // How many processes the kernel has killed for want of memory: here, or else on the machine.
  int64_t oom_kills() const;

 private:
  // The group's folder and then its ancestors'.
  std::vector<std::filesystem::path> folders(std::string_view controller) const;

  std::filesystem::path root_;
};

}  // namespace xlaunch
