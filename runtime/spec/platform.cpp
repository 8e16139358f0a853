#include "runtime/spec/platform.h"

namespace xlaunch {

namespace {

// For `ranks` that lie `stride` apart.
GradientRoute route_of(int64_t ranks, int64_t stride, DType compute, const Platform& platform) {
  if (ranks == 1) return {};
  const bool spans_nodes = ranks * stride > platform.ranks_per_node;
  const bool is_slow = spans_nodes || (platform.is_gpu() && !platform.has_nvlink);
  if (!is_slow || compute == DType::fp32) return {.rounds = 1};
  return {.rounds = spans_nodes && stride < platform.ranks_per_node ? 2 : 1, .is_narrow = true};
}

}  // namespace

GradientRoute route_over_shards(const Layout& layout, const Platform& platform) {
  return route_of(layout.mesh.shard, layout.mesh.tensor, layout.policy.compute, platform);
}

GradientRoute route_over_replicas(const Layout& layout, const Platform& platform) {
  const MeshShape& mesh = layout.mesh;
  GradientRoute route =
      route_of(mesh.replicate, mesh.shard * mesh.tensor, layout.policy.compute, platform);
  // The replicas gather the parts that each has summed.
  if (route.is_narrow) ++route.rounds;
  return route;
}

}  // namespace xlaunch
