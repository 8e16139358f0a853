#include "runtime/nn/layers.h"

#include "runtime/kernels/matmul.h"
#include "runtime/kernels/norm.h"
#include "runtime/kernels/swiglu.h"
#include "runtime/nn/autograd.h"

namespace xlaunch {

Linear::Linear(const Parameters& parameters, const std::string& name)
    : weight_(parameters.by_name.at(name + ".weight")), axis_(parameters.axis) {
  const auto bias = parameters.by_name.find(name + ".bias");
  if (bias != parameters.by_name.end()) bias_ = bias->second;
}

at::Tensor Linear::operator()(const at::Tensor& x) const {
  return (*this)(Remakeable{x, [kept = x.detach()] { return kept; }});
}

at::Tensor Linear::operator()(Remakeable x) const {
  const bool is_partial_sum = weight_.split == Split::inputs;
  // One term of a partial sum carries the bias.
  const bool adds_bias = !is_partial_sum || axis_.rank == 0;
  const at::Tensor y =
      kernels::linear(x.value.detach(), weight_.value, adds_bias ? bias_.value : at::Tensor());
  if (is_partial_sum) axis_.sum(y);
  return with_backward(x.value, y, [this, input = std::move(x.remake)](const at::Tensor& dy) {
    return backward(dy, input());
  });
}

at::Tensor Linear::backward(const at::Tensor& dy, const at::Tensor& x) const {
  kernels::add_linear_weight_grad(weight_.grad, dy, x);
  if (bias_.grad.defined()) bias_.grad.add_(dy.sum(0, /*keepdim=*/false, at::kFloat));
  at::Tensor dx = kernels::linear_input_grad(dy, weight_.value);
  if (weight_.split == Split::outputs) axis_.sum(dx);
  return dx;
}

RmsNorm::RmsNorm(const Parameters& parameters, const std::string& name, float epsilon)
    : weight_(parameters.by_name.at(name + ".weight")), epsilon_(epsilon) {}

Remakeable RmsNorm::operator()(const at::Tensor& x) const {
  const at::Tensor input = x.detach();
  const auto make = [this, input] { return kernels::rms_norm(input, weight_.value, epsilon_); };
  const auto backward = [this, input](const at::Tensor& dy) {
    return kernels::rms_norm_backward(dy, input, weight_.value, epsilon_, weight_.grad);
  };
  return {with_backward(x, make(), backward), make};
}

Remakeable swiglu(const at::Tensor& gate_up) {
  const at::Tensor input = gate_up.detach();
  const auto make = [input] { return kernels::swiglu(input); };
  const auto backward = [input](const at::Tensor& dy) {
    return kernels::swiglu_backward(dy, input);
  };
  return {with_backward(gate_up, make(), backward), make};
}

}  // namespace xlaunch
