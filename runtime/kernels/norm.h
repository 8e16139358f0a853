#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::kernels {

// Llama's RMSNorm: normalised in fp32, then scaled by `weight` [width].
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, float epsilon);

// Returns the gradient of x, and adds the weight's to `weight_grad` unless that is undefined.
at::Tensor rms_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                             float epsilon, const at::Tensor& weight_grad);

}  // namespace xlaunch::kernels
