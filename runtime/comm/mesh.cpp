#include "runtime/comm/mesh.h"

namespace xlaunch {

Mesh::Mesh(const MeshShape& shape, int64_t rank, Connect connect)
    : shape_(shape), rank_(rank), connect_(std::move(connect)) {
  for (const MeshAxis& each : mesh_axes) group(each.axis);
  if (shape.expert > 1) {
    expert_group_ = &connect_(shape.ranks_along(Axis::expert, rank), Axis::expert);
  }
  // It needs the same kind of group.
  if (shape.context > 1) team_group_ = &connect_(shape.team_of(rank), Axis::expert);
}

Group& Mesh::group(Axes axes) {
  static Group alone;
  if (shape_.size(axes) == 1) return alone;
  const std::vector<int64_t> ranks = shape_.ranks_along(axes, rank_);
  Group*& known = groups_by_ranks_[ranks];
  if (known == nullptr) known = &connect_(ranks, axes);
  return *known;
}

}  // namespace xlaunch
