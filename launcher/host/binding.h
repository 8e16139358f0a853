#pragma once

#include <optional>
#include <vector>

#include "launcher/host/topology.h"
#include "launcher/options/options.h"

namespace xlaunch {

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
