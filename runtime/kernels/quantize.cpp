#include "runtime/kernels/quantize.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "runtime/kernels/cpu/quantize.h"
#include "runtime/kernels/cpu/threads.h"
#include "runtime/tensors/slice.h"

namespace xlaunch::kernels {

namespace {

constexpr int64_t rows_per_task = 16;

// Copies up to `room` of `values`, from `first`.
template <class T>
void copy_some(const std::vector<T>& values, int64_t first, int64_t room, uint8_t* to) {
  std::memcpy(to, &values[first], std::min(room, std::ssize(values) - first) * sizeof(T));
}

}  // namespace

void Quantizer::measure(const at::Tensor& values) {
  const size_t known = block_scales_.size();
  block_scales_.resize(known + divide_up(values.numel(), block_weights));
  cpu::largest_magnitudes(values.const_data_ptr<float>(), values.numel(), block_weights,
                          block_scales_.data() + known);
}

void Quantizer::nest_scales() {
  const int64_t blocks = std::ssize(block_scales_);
  mean_scale_ =
      static_cast<float>(std::accumulate(block_scales_.begin(), block_scales_.end(), 0.0) /
                         static_cast<double>(blocks));
  std::vector<float> excess = block_scales_;
  for (float& scale : excess) scale -= mean_scale_;
  group_scales_.resize(divide_up(blocks, group_blocks));
  cpu::largest_magnitudes(excess.data(), blocks, group_blocks, group_scales_.data());

  std::array<float, 255> bounds{};
  for (int code = 0; code < 255; ++code) {
    bounds.at(code) = (scale_level(code) + scale_level(code + 1)) / 2;
  }
  scale_codes_.resize(blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    const float share = excess[block] * cpu::inverse_scale(group_scales_[block / group_blocks]);
    scale_codes_[block] = std::ranges::lower_bound(bounds, share) - bounds.begin();
  }
}

void Quantizer::write_scales(int64_t position, uint8_t* row) const {
  const auto phase = static_cast<int32_t>(position % group_weights);
  std::memcpy(row + format_.header_at(), &phase, sizeof phase);
  uint8_t* scales = row + format_.scales_at();
  if (!format_.is_nested) {
    return copy_some(block_scales_, position / block_weights, format_.blocks(), scales);
  }
  std::memcpy(scales, &mean_scale_, sizeof(float));
  copy_some(group_scales_, position / group_weights, format_.groups(), scales + sizeof(float));
  copy_some(scale_codes_, position / block_weights, format_.blocks(),
            row + format_.scale_codes_at());
}

at::Tensor Quantizer::encode(const at::Tensor& values, int64_t first_row) {
  if (format_.is_nested && scale_codes_.empty()) nest_scales();
  const int64_t whole_columns = values.size(1);
  at::Tensor rows = at::zeros({values.size(0), format_.bytes()}, at::kByte);
  const float* from = values.const_data_ptr<float>();
  auto* to = rows.data_ptr<uint8_t>();
  cpu::parallel_for(values.size(0), rows_per_task, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const float* whole = from + index * whole_columns;
      uint8_t* row = to + index * format_.bytes();
      if (format_.kind == Quantization::int8) {
        float largest = 0;
        cpu::largest_magnitudes(whole, whole_columns, whole_columns, &largest);
        cpu::encode_8_bits(whole + first_column_, format_, largest, row);
        continue;
      }
      const int64_t position = (first_row + index) * whole_columns + first_column_;
      write_scales(position, row);
      cpu::encode_4_bits(whole + first_column_, format_, &block_scales_[position / block_weights],
                         row);
    }
  });
  return rows;
}

}  // namespace xlaunch::kernels
