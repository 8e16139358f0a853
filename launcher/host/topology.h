#pragma once

#include <filesystem>
#include <vector>

namespace xlaunch {

// A hardware thread, and the parts of the machine that it lies in.
struct Cpu {
  int id = 0;
  int core = 0;
  int cache = 0;
  int numa_node = 0;
  int socket = 0;
};

// The `allowed` CPUs, neighbours side by side. Empty if hwloc cannot be loaded.
std::vector<Cpu> load_topology(const std::vector<int>& allowed);

// What load_topology gives, from /sys: for the wheel, which brings no hwloc. Empty if the kernel
// does not describe every one of the CPUs. `root` stands for "/".
std::vector<Cpu> read_kernel_topology(const std::vector<int>& allowed,
                                      const std::filesystem::path& root = "/");

}  // namespace xlaunch
