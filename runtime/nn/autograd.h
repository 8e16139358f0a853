#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace xlaunch {

// Maps the gradient of an operation's output to that of its input.
using Backward = std::function<at::Tensor(const at::Tensor&)>;

// Returns `output`, which was computed outside autograd, as a function of `input`. Without
// gradient mode it is returned as it is. An undefined `input` still has `backward` called, for
// the sake of parameters. `backward` must capture detached tensors, or its graph would own itself.
at::Tensor with_backward(const at::Tensor& input, at::Tensor output, Backward backward);

}  // namespace xlaunch
