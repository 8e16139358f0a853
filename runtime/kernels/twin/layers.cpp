#include <ATen/ops/addmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "runtime/kernels/twin/operators.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels::twin {
namespace {

at::Tensor inverse_rms(const at::Tensor& x, float epsilon) {
  return (x.square().mean(-1, true) + epsilon).rsqrt();
}

// Each row's target as a column [rows, 1] that is safe to index with, and whether it is really
// here.
struct LocalTargets {
  LocalTargets(const at::Tensor& targets, int64_t columns)
      : column(targets.clamp(0, columns - 1).unsqueeze(1)), here(column == targets.unsqueeze(1)) {}

  at::Tensor column;
  at::Tensor here;
};

}  // namespace

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return bias.defined() ? at::addmm(bias, x, weight.t()) : x.mm(weight.t());
}

at::Tensor linear_input_grad(const at::Tensor& dy, const at::Tensor& weight) {
  return dy.mm(weight);
}

void add_linear_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x) {
  grad.addmm_(dy.to(at::kFloat).t(), x.to(at::kFloat));
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, float epsilon) {
  const auto wide = x.to(at::kFloat);
  return (wide * inverse_rms(wide, epsilon) * weight).to(x.scalar_type());
}

at::Tensor rms_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                             float epsilon, const at::Tensor& weight_grad) {
  const auto wide = x.to(at::kFloat);
  const auto factor = inverse_rms(wide, epsilon);
  const auto normal = wide * factor;
  if (weight_grad.defined()) weight_grad.add_((dy * normal).sum(0));
  const auto d_normal = dy.to(at::kFloat) * weight;
  return ((d_normal - normal * (d_normal * normal).mean(-1, true)) * factor).to(x.scalar_type());
}

at::Tensor swiglu(const at::Tensor& gate_up) {
  const auto halves = gate_up.to(at::kFloat).tensor_split(2, 1);
  const auto& gate = halves[0];
  return (gate * gate.sigmoid() * halves[1]).to(gate_up.scalar_type());
}

at::Tensor swiglu_backward(const at::Tensor& dy, const at::Tensor& gate_up) {
  const auto halves = gate_up.to(at::kFloat).tensor_split(2, 1);
  const auto& gate = halves[0];
  const auto sigmoid = gate.sigmoid();
  const auto d_gate = dy * halves[1] * sigmoid * (1 + gate * (1 - sigmoid));
  return at::cat({d_gate, dy * gate * sigmoid}, 1).to(gate_up.scalar_type());
}

void rotate_heads(const at::Tensor& x, int64_t heads, const at::Tensor& cos, const at::Tensor& sin,
                  bool inverse) {
  const int64_t half = cos.size(1);
  const auto pairs = x.narrow(1, 0, heads * 2 * half).unflatten(1, {heads, 2, half});
  const auto first = pairs.select(2, 0);
  const auto second = pairs.select(2, 1);
  const auto c = cos.unsqueeze(1);
  const auto s = (inverse ? -sin : sin).unsqueeze(1);
  pairs.copy_(at::stack({first * c - second * s, second * c + first * s}, 2));
}

at::Tensor logit_statistics(const at::Tensor& logits, const at::Tensor& targets) {
  const auto wide = logits.to(at::kFloat);
  auto statistics = at::zeros({2, wide.size(0)}, wide.options());
  if (wide.size(1) == 0) {
    statistics[0].fill_(-std::numeric_limits<float>::infinity());
    return statistics;
  }
  const LocalTargets local(targets, wide.size(1));
  statistics[0].copy_(wide.logsumexp(1));
  statistics[1].copy_(wide.gather(1, local.column).masked_fill(~local.here, 0).squeeze(1));
  return statistics;
}

void replace_logits_by_grad(const at::Tensor& logits, const at::Tensor& targets,
                            const at::Tensor& logsumexp, float scale) {
  if (logits.numel() == 0) return;
  const LocalTargets local(targets, logits.size(1));
  const auto grad = (logits - logsumexp.unsqueeze(1)).exp_();
  grad.scatter_add_(1, local.column, -local.here.to(at::kFloat));
  logits.copy_(grad.mul_(scale));
}

}  // namespace xlaunch::kernels::twin
