#pragma once

#include <vector>

#include "runtime/comm/mesh.h"
#include "runtime/engine/sharded_weights.h"
#include "runtime/job/plan/unit_layout.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// One stage's parameters that are not trained, plain or quantised, in a buffer of bytes. They are
// sharded and gathered like a Unit's, and have no gradient, master or optimizer state.
class FrozenUnit {
 public:
  // Adds its parameters to `parameters`.
  FrozenUnit(const std::vector<ParameterShape>& shapes, Mesh& mesh, const ShardPolicy& policy,
             HostLink& link, Parameters& parameters);

  const FrozenLayout& layout() const { return layout_; }
  ShardedWeights& weights() { return weights_; }

 private:
  FrozenLayout layout_;
  ShardedWeights weights_;
};

}  // namespace xlaunch
