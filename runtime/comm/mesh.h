#pragma once

#include <functional>
#include <map>
#include <vector>

#include "runtime/comm/group.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// This rank's place among all ranks, and its group along any set of axes.
class Mesh {
 public:
  // Collective. Joins two or more `ranks` that lie along `axes`. The group must outlive the mesh.
  using Connect = std::function<Group&(const std::vector<int64_t>& ranks, Axes axes)>;

  // One rank alone.
  Mesh() = default;
  // Collective. Connects this rank along each single axis.
  Mesh(const MeshShape& shape, int64_t rank, Connect connect);

  const MeshShape& shape() const { return shape_; }
  int64_t rank() const { return rank_; }
  // This rank's number in group(axes).
  int64_t index(Axes axes) const { return shape_.index(axes, rank_); }
  // The first call for a set of several axes may connect it, so all ranks must make that call
  // together. Sets that hold the same ranks share one group.
  Group& group(Axes axes);
  // The ranks along the expert axis, in a group that carries only what a stage waits for at once.
  // In a shared one, tokens would queue behind the gathers and reductions of other stages.
  Group& expert_group() { return expert_group_ != nullptr ? *expert_group_ : group({}); }
  // The same for this rank's team.
  Group& team_group() { return team_group_ != nullptr ? *team_group_ : group({}); }
  int64_t team() const { return index(data_axes) / shape_.context; }
  // All ranks of a team get the scores of its rows, so only one of them may count those.
  bool speaks_for_team() const {
    return index(Axis::tensor) == 0 && index(data_axes) % shape_.context == 0;
  }

 private:
  MeshShape shape_;
  int64_t rank_ = 0;
  Connect connect_;
  std::map<std::vector<int64_t>, Group*> groups_by_ranks_;
  Group* expert_group_ = nullptr;
  Group* team_group_ = nullptr;
};

}  // namespace xlaunch
