#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/tensors/random.h"

namespace xlaunch::kernels {

// Element (t, c) is dropped if key.uniform(counters[t] + first_column + c) < rate, and is otherwise
// divided by 1 - rate.
struct Dropout {
  float rate = 0;  // below 1
  RandomKey key;
  at::Tensor counters;  // int64 [tokens]; the sums wrap round
  // This rank's first column among the whole model's.
  int64_t first_column = 0;
};

// Adds `addend` afterwards, if it is defined. The backward pass is the same call on the gradient.
at::Tensor dropout(const at::Tensor& x, const Dropout& options, const at::Tensor& addend = {});

}  // namespace xlaunch::kernels
