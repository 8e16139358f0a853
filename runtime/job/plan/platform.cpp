#include "runtime/job/plan/platform.h"

#include <algorithm>

namespace xlaunch {

namespace {

// For `ranks` that lie `stride` apart.
GradientRoute route_of(int64_t ranks, int64_t stride, const ShardPolicy& policy,
                       const Platform& platform) {
  if (ranks == 1) return {};
  const int64_t local = std::clamp<int64_t>(platform.ranks_per_node / stride, 1, ranks);
  const bool is_on_pcie = platform.is_gpu() && !platform.has_nvlink;
  if (!policy.narrows_gradients || (local == ranks && !is_on_pcie)) return {.rounds = 1};
  return {.rounds = std::ssize(exchange_rounds(ranks, local, is_on_pcie)), .is_narrow = true};
}

}  // namespace

std::vector<int64_t> exchange_rounds(int64_t ranks, int64_t ranks_per_node, bool is_on_pcie) {
  constexpr int64_t most_behind_one_link = 4;
  const int64_t local = ranks % ranks_per_node == 0 ? ranks_per_node : 1;
  int64_t nearest = is_on_pcie ? std::min(local, most_behind_one_link) : local;
  while (local % nearest != 0) --nearest;
  std::vector<int64_t> rounds{nearest, local / nearest, ranks / local};
  std::erase(rounds, 1);
  return rounds;
}

GradientRoute route_over_shards(const Layout& layout, const Platform& platform) {
  return route_of(layout.mesh.shard, layout.mesh.tensor, layout.policy, platform);
}

GradientRoute route_over_replicas(const Layout& layout, const Platform& platform) {
  const MeshShape& mesh = layout.mesh;
  GradientRoute route = route_of(mesh.replicate, mesh.shard * mesh.tensor, layout.policy, platform);
  // The replicas gather the parts that each has summed.
  if (route.is_narrow) ++route.rounds;
  return route;
}

}  // namespace xlaunch
