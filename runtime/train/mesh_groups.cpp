#include "runtime/train/mesh_groups.h"

namespace xlaunch {

Mesh make_mesh(Agent::Core& agent, const MeshShape& shape) {
  const auto along = [&](int64_t MeshPoint::* axis, int64_t size) -> Group& {
    MeshPoint point = shape.point_of(agent.env().rank);
    std::vector<int64_t> ranks;
    for (point.*axis = 0; point.*axis < size; ++(point.*axis)) {
      ranks.push_back(shape.rank_at(point));
    }
    return agent.make_device_group(ranks, /*overlaps=*/axis != &MeshPoint::tensor);
  };
  return {shape, along(&MeshPoint::replicate, shape.replicate),
          along(&MeshPoint::shard, shape.shard), along(&MeshPoint::tensor, shape.tensor)};
}

}  // namespace xlaunch
