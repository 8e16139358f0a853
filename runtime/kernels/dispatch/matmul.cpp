#include "runtime/kernels/matmul.h"

#include <ATen/ops/empty.h>

#include "env/worker/span.h"
#include "runtime/kernels/cpu/few_rows.h"
#include "runtime/kernels/dispatch/onednn.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/quantize.h"
#include "runtime/kernels/table.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels {

namespace {

// A trace span that carries the product's sizes and its number of operations. Dimension `across` of
// `right` gives the result's columns.
Span product_span(const char* name, const at::Tensor& left, const at::Tensor& right, int across,
                  bool transposes_left = false) {
  if (Span::tracer == nullptr || left.dim() != 2 || right.dim() != 2) return Span(name);
  const int64_t rows = left.size(transposes_left ? 1 : 0);
  const int64_t columns = right.size(across);
  const int64_t depth = right.size(1 - across);
  return Span({.name = name,
               .arguments = {{{"rows", rows}, {"columns", columns}, {"depth", depth}}},
               .flop = 2 * static_cast<double>(rows * columns * depth)});
}

// The CPU's product takes no scale, so an operand is scaled instead. That is cheap: only adapters
// ask for a scale, and their operand is narrow.
at::Tensor scaled(const at::Tensor& operand, float scale) {
  return scale == 1 ? operand : operand.mul(scale);
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const Span span = product_span("linear", x, weight, 0);
  if (!suit_cpu(x, weight, bias) || x.size(1) != weight.size(1) ||
      !is_absent_or(bias, x.scalar_type(), {weight.size(0)}) || onednn::suits(x)) {
    return twin::linear(x, weight, bias);
  }
  auto y = at::empty({x.size(0), weight.size(0)}, x.options());
  cpu::multiply({.result = matrix(y),
                 .left = matrix(x),
                 .right = matrix(weight),
                 .transpose_right = true,
                 .bias = data_or_null(bias)});
  return y;
}

at::Tensor quantized_linear(const at::Tensor& x, const at::Tensor& rows, const RowFormat& format,
                            const at::Tensor& bias) {
  if (!kernels_for(x, rows, bias).has_cpu_products || !is_plain(x) || onednn::suits(x) ||
      x.size(0) > cpu::most_few_rows || x.size(1) != format.columns ||
      !is(rows, at::kByte, {rows.size(0), format.bytes()}) ||
      !is_absent_or(bias, x.scalar_type(), {rows.size(0)})) {
    return linear(x, dequantize(rows, format, x.scalar_type()), bias);
  }
  const Span span("quantized_linear");
  auto y = at::empty({x.size(0), rows.size(0)}, x.options());
  const cpu::Product product{.result = matrix(y),
                             .left = matrix(x),
                             .right = {rows.data_ptr(), type_of(x), rows.size(0), format.columns},
                             .transpose_right = true,
                             .bias = data_or_null(bias)};
  cpu::multiply_few_rows({&product, 1}, &format);
  return y;
}

at::Tensor linear_input_grad(const at::Tensor& dy, const at::Tensor& weight) {
  const Span span = product_span("linear_input_grad", dy, weight, 1);
  if (!suit_cpu(dy, weight) || dy.size(1) != weight.size(0) || onednn::suits(dy)) {
    return twin::linear_input_grad(dy, weight);
  }
  auto dx = at::empty({dy.size(0), weight.size(1)}, dy.options());
  cpu::multiply({.result = matrix(dx), .left = matrix(dy), .right = matrix(weight)});
  return dx;
}

void add_linear(const at::Tensor& y, const at::Tensor& x, const at::Tensor& weight, float scale) {
  const Span span = product_span("add_linear", x, weight, 0);
  if (!suit_cpu(x, weight, y) || x.size(1) != weight.size(1) ||
      !is(y, x.scalar_type(), {x.size(0), weight.size(0)})) {
    return twin::add_linear(y, x, weight, scale);
  }
  cpu::multiply({.result = matrix(y),
                 .left = matrix(scaled(x, scale)),
                 .right = matrix(weight),
                 .transpose_right = true,
                 .accumulate = true});
}

void add_linear_input_grad(const at::Tensor& dx, const at::Tensor& dy, const at::Tensor& weight,
                           float scale) {
  const Span span = product_span("add_linear_input_grad", dy, weight, 1);
  if (!suit_cpu(dy, weight, dx) || dy.size(1) != weight.size(0) ||
      !is(dx, dy.scalar_type(), {dy.size(0), weight.size(1)})) {
    return twin::add_linear_input_grad(dx, dy, weight, scale);
  }
  cpu::multiply({.result = matrix(dx),
                 .left = matrix(scaled(dy, scale)),
                 .right = matrix(weight),
                 .accumulate = true});
}

void add_linear_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x,
                            float scale) {
  const Span span = product_span("add_linear_weight_grad", dy, x, 1, /*transposes_left=*/true);
  if (const auto kernel = kernels_for(grad).add_linear_weight_grad) {
    return kernel(grad, dy, x, scale);
  }
  if (!suit_cpu(dy, x, grad) || dy.size(0) != x.size(0) ||
      !is(grad, at::kFloat, {dy.size(1), x.size(1)})) {
    return twin::add_linear_weight_grad(grad, dy, x, scale);
  }
  const bool scales_dy = dy.size(1) <= x.size(1);
  const at::Tensor left = scaled(dy, scales_dy ? scale : 1);
  const at::Tensor right = scaled(x, scales_dy ? 1 : scale);
  if (onednn::suits(dy) && onednn::has_weight_grad()) {
    return onednn::add_weight_grad(grad, left, right);
  }
  cpu::multiply({.result = matrix(grad),
                 .left = matrix(left),
                 .right = matrix(right),
                 .transpose_left = true,
                 .accumulate = true});
}

}  // namespace xlaunch::kernels
