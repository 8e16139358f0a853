#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::kernels {

// Rotates, in place, the pairs (i, i + head_dim / 2) of the first `heads` heads in each row of x.
// cos and sin are fp32 [tokens, head_dim / 2]. The backward pass is the `inverse` rotation.
void rotate_heads(const at::Tensor& x, int64_t heads, const at::Tensor& cos, const at::Tensor& sin,
                  bool inverse);

}  // namespace xlaunch::kernels
