#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "runtime/job/plan/layout.h"

namespace xlaunch {

enum class Processor { cpu, gpu };

// What the ranks of a job run on, and what joins them.
struct Platform {
  Processor processor = Processor::cpu;
  int64_t ranks_per_node = std::numeric_limits<int64_t>::max();
  bool has_nvlink = false;

  bool is_gpu() const { return processor == Processor::gpu; }
};

// The rounds in which `ranks` exchange 16-bit gradients, as the number of ranks that meet in each:
// neighbours first and nodes last, so that a link which many share carries sums and not every term.
// On PCIe, more than four cards usually lie behind several switches or sockets.
std::vector<int64_t> exchange_rounds(int64_t ranks, int64_t ranks_per_node, bool is_on_pcie);

// How the ranks along one axis of the mesh sum their gradients.
struct GradientRoute {
  // Each round is one collective. There are none on an axis of one rank.
  int64_t rounds = 0;
  // In 16 bits, as they do under 16-bit precision over a network or PCIe.
  bool is_narrow = false;
};

// What the plan expects of GradientSum, which decides from the groups that it really gets.
GradientRoute route_over_shards(const Layout& layout, const Platform& platform);
GradientRoute route_over_replicas(const Layout& layout, const Platform& platform);

}  // namespace xlaunch
