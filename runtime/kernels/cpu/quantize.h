#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/kernels/cpu/kernels.h"
#include "runtime/tensors/quantized_row.h"

namespace xlaunch::kernels::cpu {

void dequantize(const uint8_t* rows, const RowFormat& format, const Matrix& weights);

// The largest magnitude in each `block` of the values, the last of which may be short. It is NaN
// if any of them is not finite.
void largest_magnitudes(const float* values, int64_t count, int64_t block, float* largest);

// What brings values whose largest magnitude is `scale` into [-1, 1], even if all are zero.
inline float inverse_scale(float scale) {
  return 1 / std::max(scale, 1e-38F);
}

// Writes a row's codes, given its phase, and the exact scales of its blocks.
void encode_4_bits(const float* values, const RowFormat& format, const float* scales, uint8_t* row);
// Writes a row's codes and scale.
void encode_8_bits(const float* values, const RowFormat& format, float largest, uint8_t* row);

}  // namespace xlaunch::kernels::cpu
