#pragma once

#include <cstdint>
#include <vector>

#include "runtime/job/model/model_shape.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// The sizes of a model's buffers on the fullest rank of the tensor axis, before they are sharded.
struct Footprint {
  Footprint(const ModelShape& model, const Layout& layout);

  // Bytes, while the stage runs.
  struct Stage {
    int64_t weights = 0;
    int64_t gradients = 0;
  };
  std::vector<Stage> stages;
  // Whether the first stage and the last add to one unit's gradient.
  bool shares_gradients = false;

  // Elements.
  int64_t trained = 0;
  int64_t largest_unit = 0;
  // What all adapters keep of a token for the backward pass.
  int64_t adapter_activations = 0;
  // What the blocks' projections sum over the tensor axis for a token, in each direction.
  int64_t forward_sums = 0;
  int64_t backward_sums = 0;

  // Bytes.
  int64_t frozen = 0;
  // All adapters' joined Bs, which are kept for the backward pass unless they are made again.
  int64_t joined_factors = 0;
  // The largest quantised weight, when it is expanded for a product.
  int64_t expanded = 0;
};

}  // namespace xlaunch
