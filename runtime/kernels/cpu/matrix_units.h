#pragma once

#include <cstdint>

#include "runtime/kernels/cpu/kernels.h"

namespace xlaunch::kernels::cpu {

// result [rows, columns] += left [rows, depth] times right, from bf16 to fp32. `right` is
// [depth / 2][columns][2], as matrix units read it. Strides are in elements of a row.
struct PackedBlock {
  int64_t rows, columns, depth;
  const void* left;
  int64_t left_stride;
  const void* right;
  int64_t right_stride;
  float* result;
  int64_t result_stride;
};

// Another library's inner loop. A thread calls `release` after each run of blocks.
struct BlockKernel {
  void (*add)(const PackedBlock& block);
  void (*release)();
};

// grad += transpose(dy) times x, for operands in bf16. The blocks have few different sizes,
// whatever the number of tokens, since such a library generates code for each.
void add_weight_grad_by(const BlockKernel& kernel, const Matrix& grad, const Matrix& dy,
                        const Matrix& x);

}  // namespace xlaunch::kernels::cpu
