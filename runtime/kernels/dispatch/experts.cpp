#include "runtime/kernels/experts.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/worker/span.h"
#include "runtime/kernels/cpu/experts.h"
#include "runtime/kernels/dispatch/onednn.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/matmul.h"
#include "runtime/kernels/twin/experts.h"

namespace xlaunch::kernels {

namespace {

void check_groups(const at::Tensor& rows, const at::Tensor& matrices, const RowGroups& groups) {
  if (matrices.dim() != 3 || groups.count() != matrices.size(0) || groups.offsets.front() != 0 ||
      groups.offsets.back() != rows.size(0) || !std::ranges::is_sorted(groups.offsets)) {
    fail("grouped product: the offsets of {} groups must rise from 0 to the {} rows",
         matrices.size(0), rows.size(0));
  }
}

// A trace span that carries the products' number of operations.
Span grouped_span(const char* name, const at::Tensor& rows, const at::Tensor& matrices) {
  const int64_t products = rows.size(0) * matrices.size(1) * matrices.size(2);
  return Span({.name = name,
               .arguments = {{{"rows", rows.size(0)}, {"groups", matrices.size(0)}}},
               .flop = 2 * static_cast<double>(products)});
}

// Whether the CPU's own products apply, if `rows` has as many columns as dimension `depth` says.
bool suit_cpu_groups(const at::Tensor& rows, const at::Tensor& matrices, int depth) {
  return kernels_for(rows, matrices).has_cpu_products && is_plain(rows) && is_plain(matrices, 3) &&
         rows.size(1) == matrices.size(depth);
}

// One group's part of a contiguous tensor: its rows or, if there are three dimensions, its matrix.
cpu::Matrix part_of(const at::Tensor& tensor, const RowGroups& groups, int64_t group) {
  const bool is_stack = tensor.dim() == 3;
  const int64_t first = is_stack ? group * tensor.size(1) : groups.offsets[group];
  return {static_cast<char*>(tensor.data_ptr()) + first * tensor.size(-1) * tensor.element_size(),
          type_of(tensor), is_stack ? tensor.size(1) : groups.size(group), tensor.size(-1)};
}

// `product` gives the options.
void multiply_groups(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                     const RowGroups& groups, cpu::Product product) {
  std::vector<cpu::Product> products;
  products.reserve(groups.count());
  for (int64_t group = 0; group < groups.count(); ++group) {
    if (groups.size(group) == 0) continue;
    product.result = part_of(result, groups, group);
    product.left = part_of(left, groups, group);
    product.right = part_of(right, groups, group);
    products.push_back(product);
  }
  cpu::multiply_each(products);
}

bool suit_cpu_gating(const at::Tensor& gate_up, const at::Tensor& scales, const Gating& gating) {
  return kernels_for(gate_up, scales).has_cpu_products && is_plain(gate_up) &&
         gate_up.size(1) % 2 == 0 && is(scales, at::kFloat, {gate_up.size(0)}) &&
         (gating.form != Gating::Form::clamped || gating.limit > 0);
}

cpu::GateFormula formula_of(const Gating& gating) {
  if (gating.form == Gating::Form::swiglu) return {};
  if (gating.form == Gating::Form::clamped) {
    return {.linear = gating.steepness, .offset = 1, .limit = gating.limit};
  }
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  constexpr float twice = 2 * 0.7978845608F;
  return {.linear = twice, .cubic = twice * 0.044715F};
}

}  // namespace

at::Tensor grouped_linear(const at::Tensor& x, const at::Tensor& weights, const RowGroups& groups) {
  check_groups(x, weights, groups);
  const Span span = grouped_span("grouped_linear", x, weights);
  if (!suit_cpu_groups(x, weights, 2) || x.dtype() != weights.dtype() || onednn::suits(x)) {
    return twin::grouped_linear(x, weights, groups);
  }
  at::Tensor y = x.new_empty({x.size(0), weights.size(1)});
  multiply_groups(y, x, weights, groups, {.transpose_right = true});
  return y;
}

at::Tensor grouped_linear_input_grad(const at::Tensor& dy, const at::Tensor& weights,
                                     const RowGroups& groups) {
  check_groups(dy, weights, groups);
  const Span span = grouped_span("grouped_linear_input_grad", dy, weights);
  if (!suit_cpu_groups(dy, weights, 1) || dy.dtype() != weights.dtype() || onednn::suits(dy)) {
    return twin::grouped_linear_input_grad(dy, weights, groups);
  }
  at::Tensor dx = dy.new_empty({dy.size(0), weights.size(2)});
  multiply_groups(dx, dy, weights, groups, {});
  return dx;
}

void add_grouped_weight_grad(const at::Tensor& grads, const at::Tensor& dy, const at::Tensor& x,
                             const RowGroups& groups) {
  check_groups(dy, grads, groups);
  if (suit_cpu_groups(dy, grads, 1) && suit_cpu(dy, x) && grads.scalar_type() == at::kFloat &&
      !onednn::suits(dy) && is(x, dy.scalar_type(), {dy.size(0), grads.size(2)})) {
    const Span span = grouped_span("add_grouped_weight_grad", dy, grads);
    return multiply_groups(grads, dy, x, groups, {.transpose_left = true, .accumulate = true});
  }
  // ATen's grouped product would round the sums to bf16.
  for (int64_t group = 0; group < groups.count(); ++group) {
    if (groups.size(group) == 0) continue;
    add_linear_weight_grad(grads[group], groups.rows_of(dy, group), groups.rows_of(x, group));
  }
}

at::Tensor sum_rows(const at::Tensor& rows, const at::Tensor& places) {
  const Span span("sum_rows");
  if (!kernels_for(rows, places).has_cpu_products || !is_plain(rows) || places.numel() == 0 ||
      !is(places, at::kLong, {places.size(0), places.size(-1)}) ||
      places.max().item<int64_t>() >= rows.size(0)) {
    return twin::sum_rows(rows, places);
  }
  at::Tensor sums = rows.new_empty({places.size(0), rows.size(1)});
  cpu::sum_rows(rows.data_ptr(), places.const_data_ptr<int64_t>(), places.size(1), matrix(sums));
  return sums;
}

at::Tensor gate_rows(const at::Tensor& gate_up, const at::Tensor& scales, const Gating& gating) {
  const Span span("gate_rows");
  if (!suit_cpu_gating(gate_up, scales, gating)) return twin::gate_rows(gate_up, scales, gating);
  at::Tensor y = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
  cpu::gate_rows(matrix(gate_up), scales.const_data_ptr<float>(), formula_of(gating), y.data_ptr());
  return y;
}

GatingGrads gate_rows_backward(const at::Tensor& dy, const at::Tensor& gate_up,
                               const at::Tensor& scales, const Gating& gating) {
  const Span span("gate_rows_backward");
  if (!suit_cpu_gating(gate_up, scales, gating) || !suit_cpu(dy, gate_up) ||
      !is(dy, gate_up.scalar_type(), {gate_up.size(0), gate_up.size(1) / 2})) {
    return twin::gate_rows_backward(dy, gate_up, scales, gating);
  }
  GatingGrads grads{gate_up.new_empty(gate_up.sizes()), scales.new_empty(scales.sizes())};
  cpu::gate_rows_backward(dy.data_ptr(), matrix(gate_up), scales.const_data_ptr<float>(),
                          formula_of(gating), grads.gate_up.data_ptr(),
                          grads.scales.data_ptr<float>());
  return grads;
}

at::Tensor jitter(const at::Tensor& x, float amount, RandomKey key, const at::Tensor& counters) {
  const Span span("jitter");
  return twin::jitter(x, amount, key, counters);
}

}  // namespace xlaunch::kernels
