#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <optional>

namespace xlaunch {

// One micro-batch's way through a chain of stages. The engine calls each stage when its weights
// are present, and again if it recomputes; both calls must give the same result.
class Pass {
 public:
  virtual ~Pass() = default;

  // Any stage but the last. For the first, `x` is undefined.
  virtual at::Tensor forward(size_t stage, const at::Tensor& x) = 0;

  // The last stage: returns the summed loss. Given a `grad_scale` it also back-propagates that
  // multiple of the loss, which lets it drop large intermediates as it goes.
  virtual at::Tensor loss(const at::Tensor& x, std::optional<float> grad_scale) = 0;

  // The last chance to add to the stage's gradients before they are reduced.
  virtual void after_backward(size_t /*stage*/) {}
};

}  // namespace xlaunch
