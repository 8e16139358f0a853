#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::kernels {

// Kernels are plain functions without autograd. Activations are [tokens, width] and contiguous, in
// fp32, bf16 or fp16, like the weights; any size may be 0. Gradients of weights are always fp32.

// x [tokens, in] times the transpose of weight [out, in], plus `bias` [out] if it is defined.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

// dy [tokens, out] times weight [out, in].
at::Tensor linear_input_grad(const at::Tensor& dy, const at::Tensor& weight);

// The same two, times `scale`, added to `y` and to `dx` in place.
void add_linear(const at::Tensor& y, const at::Tensor& x, const at::Tensor& weight,
                float scale = 1);
void add_linear_input_grad(const at::Tensor& dx, const at::Tensor& dy, const at::Tensor& weight,
                           float scale = 1);

// grad [out, in] += scale times transpose(dy) times x, without rounding the product to 16 bits.
void add_linear_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x,
                            float scale = 1);

}  // namespace xlaunch::kernels
