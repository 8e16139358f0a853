#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <vector>

#include "runtime/kernels/twin/operators.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels::twin {
namespace {

// `count` values of a 4-byte type in each row, from byte `at`.
at::Tensor field(const at::Tensor& rows, int64_t at, int64_t count, at::ScalarType type) {
  return rows.narrow(1, at, 4 * count).flatten().clone().view(type).view({rows.size(0), count});
}

template <class Level>
at::Tensor look_up(const at::Tensor& codes, int size, const Level& level) {
  std::vector<float> table(size);
  for (int code = 0; code < size; ++code) table[code] = level(code);
  return at::tensor(table).to(codes.device()).take(codes.to(at::kLong));
}

// [rows, count]: for each of `count` things from `first`, which run of `length` it lies in.
at::Tensor run_of(const at::Tensor& first, int64_t count, int64_t length) {
  return (first + at::arange(count, first.options())).div(length, "floor");
}

at::Tensor block_scales(const at::Tensor& rows, const RowFormat& format, const at::Tensor& phase) {
  if (!format.is_nested) return field(rows, format.scales_at(), format.blocks(), at::kFloat);
  const auto scales = field(rows, format.scales_at(), 1 + format.groups(), at::kFloat);
  const auto groups = run_of(phase.div(block_weights, "floor"), format.blocks(), group_blocks)
                          .clamp_max(format.groups() - 1);
  const auto codes = rows.narrow(1, format.scale_codes_at(), format.blocks());
  return look_up(codes, 256, scale_level) * scales.gather(1, groups + 1) + scales.narrow(1, 0, 1);
}

}  // namespace

at::Tensor dequantize(const at::Tensor& rows, const RowFormat& format, at::ScalarType type) {
  if (format.kind == Quantization::int8) {
    const auto codes = rows.narrow(1, 0, format.columns).view(at::kChar);
    return (codes * field(rows, format.header_at(), 1, at::kFloat)).to(type);
  }
  const auto pairs = rows.narrow(1, 0, format.header_at());
  const auto codes = at::stack({pairs.bitwise_right_shift(4), pairs.bitwise_and(15)}, 2)
                         .flatten(1)
                         .narrow(1, 0, format.columns);
  const auto levels = look_up(codes, 16, [&](int code) { return weight_level(format.kind, code); });
  const auto phase = field(rows, format.header_at(), 1, at::kInt).to(at::kLong);
  const auto blocks = run_of(phase.remainder(block_weights), format.columns, block_weights);
  return (levels * block_scales(rows, format, phase).gather(1, blocks)).to(type);
}

}  // namespace xlaunch::kernels::twin
