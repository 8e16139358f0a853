#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace xlaunch {

// Maps the gradient of an operation's output to that of its input.
using Backward = std::function<at::Tensor(const at::Tensor&)>;

// What a mixer has computed outside autograd, and the way back to its input.
struct Mixed {
  at::Tensor output;
  Backward backward;
};

// Returns `output`, which was computed outside autograd, as a function of `input`. Without
// gradient mode it is returned as it is. An undefined `input` still has `backward` called, for
// the sake of parameters. `backward` must capture detached tensors, or its graph would own itself.
at::Tensor with_backward(const at::Tensor& input, at::Tensor output, Backward backward);

// The same for up to two inputs and outputs; the second of either may be undefined. So is the
// gradient of an output that nothing used.
struct TensorPair {
  at::Tensor first;
  at::Tensor second;
};
using PairBackward = std::function<TensorPair(const TensorPair&)>;
TensorPair with_pair_backward(const TensorPair& inputs, TensorPair outputs, PairBackward backward);

}  // namespace xlaunch
