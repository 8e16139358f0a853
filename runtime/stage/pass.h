#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>

namespace xlaunch {

// One micro-batch's way through a chain of stages. The engine calls each stage when its weights
// are present, and may call it again in the backward walk; both calls must give the same result.
//
// A rank without rows has a pass too. If any stage communicates with other data ranks, that pass
// must enter the stage with tensors of no rows. Otherwise it can be an IdlePass.
class Pass {
 public:
  virtual ~Pass() = default;

  // Any stage but the last. For the first, `x` is undefined.
  virtual at::Tensor forward(size_t stage, const at::Tensor& x) = 0;
  // The call in the backward walk. Nothing reads the values of its result.
  virtual at::Tensor recompute(size_t stage, const at::Tensor& x) { return forward(stage, x); }

  // The last stage. Returns the scores, outside autograd: for a language model, each target's
  // log-probability. If `weights` are defined, one in fp32 for each score, it also back-propagates
  // the weighted sum of the scores, which lets it drop large intermediates as it goes.
  virtual at::Tensor score(const at::Tensor& x, const at::Tensor& weights) = 0;

  // The last chance to add to the stage's gradients before they are reduced.
  virtual void after_backward(size_t /*stage*/) {}
};

// Computes nothing and has no scores. The ranks of a tensor group are idle together or not at all.
class IdlePass final : public Pass {
 public:
  at::Tensor forward(size_t /*stage*/, const at::Tensor& /*x*/) override { return {}; }
  at::Tensor score(const at::Tensor& /*x*/, const at::Tensor& /*weights*/) override { return {}; }
};

}  // namespace xlaunch
