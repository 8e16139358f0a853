#pragma once

#include "runtime/comm/group.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// This rank's group along each axis. Its rank in a group is its coordinate on that axis.
struct Mesh {
  MeshShape shape;
  Group& replicate;
  Group& shard;
  Group& tensor;
};

}  // namespace xlaunch
