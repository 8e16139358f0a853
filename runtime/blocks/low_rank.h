#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "runtime/blocks/token_batch.h"
#include "runtime/kernels/low_rank.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// LoRA beside a projection, as kernels::LowRankParts describes it. It works outside autograd, in
// two halves, between which lie the `inner` activations. They are whole on every rank of the tensor
// axis, and so is their gradient, which makes that of the replicated factor whole too.
class LowRank {
 public:
  // Nothing if the projection `name` has no adapter.
  static std::optional<LowRank> find(const Parameters& parameters, const std::string& name);

  // Returns `inner`.
  at::Tensor down(const at::Tensor& x, const TokenBatch& batch) const;
  // The Bs as one matrix [outputs, parts * rank]. dy times that is this rank's term of `d_inner`.
  at::Tensor joint_up() const;
  // Adds to the projection's finished output.
  void add_up(const at::Tensor& y, const at::Tensor& inner, const at::Tensor& joint_up) const;

  // Adds to the Bs' gradient.
  void up_backward(const at::Tensor& dy, const at::Tensor& inner) const;
  // Adds to the As' gradient, and the adapter's share to `dx`. If the weight is split by outputs,
  // `dx` and `d_inner` are this rank's terms of a sum. Given `dy`, it does up_backward() too.
  void down_backward(const at::Tensor& dx, const at::Tensor& d_inner, const at::Tensor& x,
                     const TokenBatch& batch, const at::Tensor& dy = {},
                     const at::Tensor& inner = {}) const;

 private:
  LowRank(const Parameters& parameters, const std::string& name, const LowRankShape& shape);

  // With the batch's dropout.
  kernels::LowRank acting_on(const TokenBatch& batch) const;

  Parameter down_;
  Parameter up_;
  TensorAxis axis_;
  float dropout_;
  // Without dropout.
  kernels::LowRankParts parts_;
};

}  // namespace xlaunch
