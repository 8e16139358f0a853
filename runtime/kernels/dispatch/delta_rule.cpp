#include "runtime/kernels/delta_rule.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/worker/span.h"
#include "runtime/kernels/cpu/delta_rule.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/twin/delta_rule.h"

namespace xlaunch::kernels {
namespace {

// Whether x is some columns of a plain matrix, and each of the `others` is such columns too, with
// the type and sizes of x.
bool are_columns(const at::Tensor& x, std::initializer_list<at::Tensor> others = {}) {
  const auto is_like_x = [&](const at::Tensor& each) {
    return each.scalar_type() == x.scalar_type() && each.sizes() == x.sizes() &&
           each.stride(1) == 1 && each.stride(0) >= each.size(1);
  };
  return x.dim() == 2 && x.numel() > 0 && is_plain(x[0], 1) && is_like_x(x) &&
         std::ranges::all_of(others, is_like_x);
}

cpu::Columns columns_of(const at::Tensor& x) {
  return {x.data_ptr(), x.stride(0)};
}

bool cpu_takes(const at::Tensor& x, const Convolution& convolution, const at::Tensor& other,
               const at::Tensor& weight_grad = {}) {
  const auto& [weight, positions] = convolution;
  return kernels_for(x, weight, positions, other, weight_grad).has_cpu_products &&
         are_columns(x, {other}) && is_plain(weight, 3) &&
         is(weight, x.scalar_type(), {x.size(1), 1, weight.size(2)}) &&
         weight.size(2) <= cpu::ConvolutionCall::most_taps &&
         is(positions, at::kLong, {x.size(0)}) &&
         is_absent_or(weight_grad, at::kFloat, weight.sizes());
}

cpu::ConvolutionCall call_of(const at::Tensor& x, const Convolution& convolution) {
  return {columns_of(x), matrix(convolution.weight.flatten(1)),
          std::span(convolution.positions.const_data_ptr<int64_t>(), x.size(0))};
}

// The twin reads by index, and would pass over rows that belong to no document.
void check_delta_rule(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule) {
  if (std::min({rule.key_heads, rule.value_heads, rule.key_dim, rule.value_dim}) < 1 ||
      rule.value_heads % rule.key_heads != 0) {
    fail("delta_rule: sizes must be above 0, and {} key heads must divide {} value heads",
         rule.key_heads, rule.value_heads);
  }
  if (rule.offsets.empty() || rule.offsets.front() != 0 || !std::ranges::is_sorted(rule.offsets)) {
    fail("delta_rule: the offsets must rise from 0");
  }
  const int64_t tokens = rule.offsets.back();
  if (!qkv.sizes().equals({tokens, rule.qkv_width()}) || gates.scalar_type() != at::kFloat ||
      !gates.sizes().equals({tokens, 2 * rule.value_heads})) {
    fail("delta_rule: {0} tokens need qkv of [{0}, {1}] and gates of fp32 [{0}, {2}]", tokens,
         rule.qkv_width(), 2 * rule.value_heads);
  }
  if (!rule.states.defined()) return;
  const int64_t documents = std::ssize(rule.offsets) - 1;
  if (!is(rule.states, at::kFloat,
          {rule.states.size(0), rule.value_heads, rule.key_dim, rule.value_dim}) ||
      !rule.places.defined() || !is(rule.places, at::kLong, {documents})) {
    fail("delta_rule: states must be fp32 [any, {}, {}, {}], with a place for each document",
         rule.value_heads, rule.key_dim, rule.value_dim);
  }
}

cpu::DeltaRuleCall call_of(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule) {
  return {.qkv = columns_of(qkv),
          .type = type_of(qkv),
          .gates = gates.const_data_ptr<float>(),
          .key_heads = rule.key_heads,
          .value_heads = rule.value_heads,
          .key_dim = rule.key_dim,
          .value_dim = rule.value_dim,
          .length_epsilon = DeltaRule::length_epsilon,
          .offsets = rule.offsets,
          .states = data_or_null<float>(rule.states),
          .places = data_or_null<int64_t>(rule.places),
          .state_grads = data_or_null<float>(rule.state_grads)};
}

bool cpu_takes(const at::Tensor& x, const GatedNorm& norm) {
  return kernels_for(x, norm.gate, norm.weight).has_cpu_products && is_plain(x) &&
         are_columns(x, {norm.gate}) && is_plain(norm.weight, 1) &&
         norm.weight.scalar_type() == x.scalar_type() && x.size(1) % norm.weight.size(0) == 0;
}

cpu::GatedNormCall call_of(const at::Tensor& x, const GatedNorm& norm) {
  return {matrix(x), columns_of(norm.gate), norm.weight.size(0), norm.weight.data_ptr(),
          norm.epsilon};
}

}  // namespace

void convolve(const at::Tensor& x, const Convolution& convolution, const at::Tensor& y) {
  const Span span("convolve");
  if (!cpu_takes(x, convolution, y)) return twin::convolve(x, convolution, y);
  cpu::convolve(call_of(x, convolution), columns_of(y));
}

void convolve_backward(const at::Tensor& grad, const at::Tensor& x, const Convolution& convolution,
                       const at::Tensor& weight_grad) {
  const Span span("convolve_backward");
  if (!cpu_takes(x, convolution, grad, weight_grad)) {
    return twin::convolve_backward(grad, x, convolution, weight_grad);
  }
  cpu::convolve_backward(call_of(x, convolution), columns_of(grad),
                         data_or_null<float>(weight_grad));
}

at::Tensor delta_rule(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule) {
  const Span span("delta_rule");
  check_delta_rule(qkv, gates, rule);
  if (!kernels_for(qkv, gates).has_cpu_products || !are_columns(qkv) || !gates.is_contiguous()) {
    return twin::delta_rule(qkv, gates, rule);
  }
  at::Tensor y = at::empty({qkv.size(0), rule.value_width()}, qkv.options());
  cpu::delta_rule(call_of(qkv, gates, rule), columns_of(y));
  return y;
}

at::Tensor delta_rule_backward(const at::Tensor& dy, const at::Tensor& qkv, const at::Tensor& gates,
                               const DeltaRule& rule) {
  const Span span("delta_rule_backward");
  check_delta_rule(qkv, gates, rule);
  if (rule.states.defined() &&
      (!rule.state_grads.defined() || !is(rule.state_grads, at::kFloat, rule.states.sizes()))) {
    fail("delta_rule_backward: states need gradients of their own type and sizes");
  }
  if (!kernels_for(dy, qkv, gates).has_cpu_products || !are_columns(qkv) ||
      !gates.is_contiguous() || !is(dy, qkv.scalar_type(), {qkv.size(0), rule.value_width()})) {
    return twin::delta_rule_backward(dy, qkv, gates, rule);
  }
  at::Tensor d_gates = at::empty(gates.sizes(), gates.options());
  cpu::delta_rule_backward(call_of(qkv, gates, rule), columns_of(dy), d_gates.data_ptr<float>());
  return d_gates;
}

at::Tensor gated_norm(const at::Tensor& x, const GatedNorm& norm) {
  const Span span("gated_norm");
  if (!cpu_takes(x, norm)) return twin::gated_norm(x, norm);
  at::Tensor y = at::empty(x.sizes(), x.options());
  cpu::gated_norm(call_of(x, norm), columns_of(y));
  return y;
}

void gated_norm_backward(const at::Tensor& grad, const at::Tensor& x, const GatedNorm& norm,
                         const at::Tensor& gate_grad, const at::Tensor& weight_grad) {
  const Span span("gated_norm_backward");
  if (!cpu_takes(x, norm) || !kernels_for(x, grad, gate_grad, weight_grad).has_cpu_products ||
      !are_columns(x, {grad, gate_grad}) ||
      !is_absent_or(weight_grad, at::kFloat, norm.weight.sizes())) {
    return twin::gated_norm_backward(grad, x, norm, gate_grad, weight_grad);
  }
  cpu::gated_norm_backward(call_of(x, norm), columns_of(grad), columns_of(gate_grad),
                           data_or_null<float>(weight_grad));
}

}  // namespace xlaunch::kernels
