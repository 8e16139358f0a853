#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace xlaunch {

// A bound on main memory.
struct MemoryLimit {
  int64_t bytes = 0;
  // What shared memory and the files of /dev/shm take of it.
  int64_t shared_bytes = 0;
  // The folder of the control group that sets it. Empty if it is the machine's size.
  std::filesystem::path group;

  // The pids in that group and below it. None for the machine.
  std::vector<int> members() const;
};

// The limits and counters of this process's control group, of version 1 or 2.
class Cgroup {
 public:
  // `root` stands for "/", so that tests can describe a machine in a folder.
  explicit Cgroup(std::filesystem::path root = "/") : root_(std::move(root)) {}

  // How many CPUs' worth of time the tightest quota allows.
  std::optional<double> cpu_quota() const;
  // How many more bytes the tightest limit allows. The page cache counts as free, but not shared
  // memory, which the kernel cannot drop.
  std::optional<int64_t> memory_headroom() const;
  // The limit that is nearest to being reached, be it a group's or the machine's.
  MemoryLimit memory_limit() const;
  // How many processes the kernel has killed for want of memory: here, or else on the machine.
  int64_t oom_kills() const;

 private:
  // The group's folder and then its ancestors'.
  std::vector<std::filesystem::path> folders(std::string_view controller) const;

  std::filesystem::path root_;
};

}  // namespace xlaunch
