#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "runtime/comm/gradient_sum.h"
#include "runtime/comm/mesh.h"
#include "runtime/engine/sharded_weights.h"
#include "runtime/job/plan/unit_layout.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// One stage's parameters in flat buffers, and this rank's shard of them. Every layout runs the same
// cycle: gather, compute, reduce-scatter over shards(), all-reduce over replicas(), update the
// shard. The policy only decides how long the whole buffers live, and where the shard does.
//
// The constructor, the methods that reduce, and gather_master() are collective.
class Unit {
 public:
  // Adds its parameters to `parameters`.
  Unit(const std::vector<ParameterShape>& shapes, Mesh& mesh, const ShardPolicy& policy,
       HostLink& link, Parameters& parameters);

  ShardedWeights& weights() { return weights_; }
  const ShardPolicy& policy() const { return policy_; }
  // This rank's groups along the axes of the unit's Sharding.
  Group& shards() const { return weights_.group(); }
  Group& replicas() const { return replicas_; }

  // Forgets the gradients, for a new update.
  void reset_gradients();
  // Lets more micro-batches add to a gradient whose last one has been reduced.
  void resume_gradients();
  // Makes the whole gradient ready to be added to.
  void open_gradients();
  // What layers add to, arranged as layout() says. It has memory while it is open.
  const at::Tensor& whole_gradient() const { return gradients_.tensor(); }
  // Starts summing the gradient over ranks, once a micro-batch has added all of its own. False if
  // the policy leaves that to a later micro-batch.
  bool begin_reduce(bool is_last_micro_batch);
  // Takes the reduction one collective further, and returns whether it is complete.
  bool continue_reduce();

  // Where each tensor's elements lie in master() and gradient(), which are flat.
  const std::vector<PlacedSlice>& slices() const { return slices_; }
  // Whether this rank, of all on the tensor axis that hold the slice, is the one that counts it.
  bool counts(const PlacedSlice& placed) const {
    return !placed.is_replicated || tensor_rank_ == 0;
  }
  // This rank's shard of the weights in fp32.
  const at::Tensor& master() const { return master_; }
  // The update's gradient, summed over all data ranks, on master()'s device. It can be read from
  // the end of the last reduction until reset_gradients().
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

  HostLink& link_;
  int64_t tensor_rank_;
  UnitLayout layout_;
  ShardPolicy policy_;
  std::vector<PlacedSlice> slices_;
  Group& replicas_;

  ShardedWeights weights_;
  // The whole gradient, to which layers add, and this rank's part of it, where reductions arrive.
  FlatBuffer gradients_;
  at::Tensor own_gradients_;
  // This rank's summed gradient and master weights. To save memory they are views of
  // `own_gradients_` and of the weights' shard, where the policy allows.
  at::Tensor shard_gradient_;
  at::Tensor master_;
  // The memory of `shard_gradient_`, if the policy allocates that anew in each update.
  std::optional<FlatBuffer> deferred_;

  // `gradients_` has been zeroed, and not yet handed to a reduction.
  bool gradients_are_open_ = false;
  // `shard_gradient_` holds the sum of this update's earlier micro-batches.
  bool has_earlier_sum_ = false;
  // The sum over replicas follows the sum over shards that is under way.
  bool replicas_are_next_ = false;
  // If the gradient goes to the host: reached when this rank's layers have finished adding to it.
  std::optional<c10::Event> summed_;
  // The reduction under way.
  std::optional<GradientSum> sum_;
};

// The reductions under way. They advance by one collective for each stage, which bounds how many
// are in flight and keeps their order the same on every rank, however soon each completes.
class Reductions {
 public:
  // Does nothing if the policy leaves the unit's reduction to a later micro-batch.
  void begin(Unit& unit, bool is_last_micro_batch);
  void advance();
  void finish();

 private:
  std::vector<Unit*> units_;
};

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
