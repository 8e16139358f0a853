#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "runtime/comm/gradient_sum.h"
#include "runtime/engine/flat_buffer.h"
#include "runtime/engine/mesh.h"
#include "runtime/engine/sharded_weights.h"
#include "runtime/job/plan/unit_layout.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// One stage's parameters in flat buffers, and this rank's shard of them. Every layout runs the same
// cycle: gather, compute, reduce-scatter over `shard`, all-reduce over `replicate`, update the
// shard. The policy only decides how long the whole buffers live, and where the shard does.
//
// Methods that reduce, and gather_master(), are collective.
class Unit {
 public:
  // Adds its parameters to `parameters`.
  Unit(const std::vector<ParameterShape>& shapes, const Mesh& mesh, const ShardPolicy& policy,
       HostLink& link, Parameters& parameters);

  ShardedWeights& weights() { return weights_; }

  // Forgets the gradients, for a new update.
  void reset_gradients();
  // Makes the whole gradient ready to be added to.
  void open_gradients();
  // After a micro-batch's last addition. False if the policy leaves the sum for a later one.
  bool begin_reduce(bool is_last_micro_batch);
  // Takes the reduction one collective further, and returns whether it is complete.
  bool continue_reduce();

  // The shard: flat tensors, in which slices() lie.
  const std::vector<PlacedSlice>& slices() const { return slices_; }
  const at::Tensor& master() const { return master_; }
  // The update's gradient, summed over all data ranks; beside master(). It can be read from the
  // end of the last reduction until reset_gradients().
  const at::Tensor& gradient() const { return shard_gradient_; }
  // Runs `change`, which alters master() and mirrors it in the tensor it is given, if that is
  // defined. The next gather brings the new weights.
  void change_master(const std::function<void(const at::Tensor& mirror)>& change);

  // The fp32 weights of all shards, in a new tensor on the device, arranged as layout() says.
  at::Tensor gather_master() const;
  const UnitLayout& layout() const { return layout_; }

 private:
  void begin_sum(Group& group, const at::Tensor& buffer, GradientSum::Into into);
  at::Tensor earlier_sum_on_device();
  void keep_reduced();

  Mesh mesh_;
  ShardPolicy policy_;
  HostLink& link_;
  UnitLayout layout_;
  std::vector<PlacedSlice> slices_;

  ShardedWeights weights_;
  FlatBuffer gradients_;
  // This rank's part of the buffer above.
  at::Tensor own_gradients_;
  // What lasts. They are that part and the weights' shard, wherever the policy allows.
  at::Tensor shard_gradient_;
  at::Tensor master_;
  // The memory of shard_gradient_, if the policy defers it.
  std::optional<FlatBuffer> deferred_;

  bool gradients_are_open_ = false;
  bool has_earlier_sum_ = false;
  bool replicas_are_next_ = false;
  // If the gradient goes to the host: reached when this rank has added all of its own.
  std::optional<c10::Event> summed_;
  std::optional<GradientSum> sum_;
};

}  // namespace xlaunch
