#pragma once

#include <ATen/core/Tensor.h>

// ATen reaches Intel's matrix units (AMX) through oneDNN, and no vector code keeps up with those.
// On other processors the CPU's own products are the faster ones.
namespace xlaunch::kernels::onednn {

// Whether products of `x` go to oneDNN. XLAUNCH_ONEDNN overrules the processor.
bool suits(const at::Tensor& x);

// Whether add_weight_grad works with this processor and this LibTorch.
bool has_weight_grad();

// As add_linear_weight_grad, for plain matrices and operands in bf16. ATen's own products would
// round the sums to bf16.
void add_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x);

}  // namespace xlaunch::kernels::onednn
