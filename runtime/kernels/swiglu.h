#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::kernels {

// gate_up [tokens, 2 * width] holds the gate, then the value. Returns silu(gate) * value.
at::Tensor swiglu(const at::Tensor& gate_up);

// Returns the gradient of gate_up.
at::Tensor swiglu_backward(const at::Tensor& dy, const at::Tensor& gate_up);

}  // namespace xlaunch::kernels
