#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "launcher/options/options.h"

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

struct CpuShare {
  // Empty: the worker is not bound.
  std::vector<int> cpus;
  // How many threads it can keep busy without crowding its neighbours.
  int threads = 1;
};

// Gives each worker whole cores of its own if there are enough, from those `near` its GPU (an entry
// for each worker; empty where unknown). `quota` is the cgroup's, in CPUs.
std::vector<CpuShare> divide_cpus(const std::vector<Cpu>& topology,
                                  const std::vector<std::vector<int>>& near, Binding binding,
                                  std::optional<double> quota);

// divide_cpus for this machine.
std::vector<CpuShare> share_cpus(const LaunchOptions& options);

}  // namespace xlaunch
