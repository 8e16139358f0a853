#pragma once

#include <cstdint>
#include <vector>

#include "runtime/job/model/model_shape.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// The sizes of a model's buffers on the fullest rank of the tensor and expert axes, before they are
// sharded.
struct Footprint {
  Footprint(const ModelShape& model, const Layout& layout, const Platform& platform = {});

  // All units that lie on the mesh in one way and have one policy.
  struct Portion {
    Sharding sharding;
    bool is_frozen = false;
    ShardPolicy policy;
    int64_t shards = 1;
    int64_t replicas = 1;
    GradientRoute over_shards;
    GradientRoute over_replicas;
    int64_t trained = 0;  // elements
    int64_t frozen = 0;   // bytes
  };
  std::vector<Portion> portions;

  // Bytes that exist only while the stage runs, or while its gradients are summed.
  struct Stage {
    int64_t weights = 0;
    int64_t gradients = 0;
    // The 16-bit copy in which gradients travel.
    int64_t narrowed = 0;
    // What its reduction allocates of the shard's gradients, where the policy defers that.
    int64_t deferred = 0;
  };
  std::vector<Stage> stages;
  // Whether the first stage and the last add to one unit's gradient.
  bool shares_gradients = false;
  // No stage before it has a backward pass.
  int64_t first_trained_stage = 0;

  // Elements.
  // What all adapters keep of a token for the backward pass.
  int64_t adapter_activations = 0;
  // What the blocks' projections sum over the tensor axis for a token, in each direction.
  int64_t forward_sums = 0;
  int64_t backward_sums = 0;

  // Bytes.
  // What saving the model takes: one unit's master weights, and the joining of its split tensors.
  int64_t saving = 0;
  // All adapters' joined Bs, which are kept for the backward pass unless they are made again.
  int64_t joined_factors = 0;
  // The largest quantised weight, when it is expanded for a product.
  int64_t expanded = 0;

 private:
  Portion& portion_of(const std::vector<ParameterShape>& unit, bool is_frozen, const Layout& layout,
                      const Platform& platform);
};

}  // namespace xlaunch
