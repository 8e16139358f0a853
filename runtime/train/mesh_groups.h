#pragma once

#include "runtime/agent/core.h"
#include "runtime/engine/mesh.h"

namespace xlaunch {

// Collective. Connects this rank to its peers along each axis.
Mesh make_mesh(Agent::Core& agent, const MeshShape& shape);

}  // namespace xlaunch
