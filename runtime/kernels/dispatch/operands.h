#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

#include "runtime/kernels/table.h"

// The sources in this folder send each call to its device's kernel if the tensors are exactly what
// that expects, and otherwise to the twin, which copes with any device and strides and reports
// sizes that do not match.
namespace xlaunch::kernels {

// Whether `tensor` is contiguous, and of this type and these sizes.
inline bool is(const at::Tensor& tensor, at::ScalarType type, at::IntArrayRef sizes) {
  return tensor.scalar_type() == type && tensor.sizes() == sizes && tensor.is_contiguous();
}

inline bool is_absent_or(const at::Tensor& tensor, at::ScalarType type, at::IntArrayRef sizes) {
  return !tensor.defined() || is(tensor, type, sizes);
}

// Whether `tensor` is contiguous, of a type that the kernels know, and not empty.
inline bool is_plain(const at::Tensor& tensor, int64_t dimensions = 2) {
  const auto type = tensor.scalar_type();
  return (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         tensor.dim() == dimensions && tensor.numel() > 0 && is(tensor, type, tensor.sizes());
}

// Whether x is plain, and each of the `others` is absent or just like it.
inline bool are_alike(const at::Tensor& x, std::initializer_list<at::Tensor> others) {
  return is_plain(x) && std::ranges::all_of(others, [&](const at::Tensor& other) {
           return is_absent_or(other, x.scalar_type(), x.sizes());
         });
}

// Whether a and b are plain matrices of one type, and with `other`, if it is defined, lie where the
// CPU's own products apply.
inline bool suit_cpu(const at::Tensor& a, const at::Tensor& b, const at::Tensor& other = {}) {
  return kernels_for(a, b, other).has_cpu_products && is_plain(a) && is_plain(b) &&
         a.scalar_type() == b.scalar_type();
}

inline cpu::Type type_of(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.scalar_type() == at::kFloat) return cpu::Type::f32;
  return tensor.scalar_type() == at::kBFloat16 ? cpu::Type::bf16 : cpu::Type::f16;
}

inline cpu::Matrix matrix(const at::Tensor& tensor) {
  return {tensor.data_ptr(), type_of(tensor), tensor.size(0), tensor.size(1)};
}

template <class T = void>
T* data_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

}  // namespace xlaunch::kernels
