#include "runtime/blocks/experts/router.h"

#include <tuple>

#include "runtime/blocks/autograd.h"
#include "runtime/blocks/experts/balance.h"
#include "runtime/kernels/matmul.h"

namespace xlaunch {

Routing choose_experts(const at::Tensor& scores, const RouterShape& shape, int64_t block,
                       const TokenBatch& batch) {
  const at::Tensor probabilities = scores.detach().softmax(1, at::kFloat);
  at::Tensor chosen;
  at::Tensor experts;
  std::tie(chosen, experts) = probabilities.topk(shape.choices, 1);
  const at::Tensor uses = batch.uses();
  if (batch.pool) pool_routing(*batch.pool, block, probabilities, experts, uses);
  const bool normalizes = shape.normalizes;
  const auto backward = [probabilities, experts, normalizes, uses,
                         pool = batch.pool](const at::Tensor& d_weights) {
    at::Tensor d_chosen = d_weights;
    if (normalizes) {
      const at::Tensor top = probabilities.gather(1, experts);
      const at::Tensor total = top.sum(1, /*keepdim=*/true);
      d_chosen = d_weights.sub(top.mul(d_weights).sum(1, /*keepdim=*/true).div_(total)).div_(total);
    }
    const at::Tensor d_all =
        probabilities.new_zeros(probabilities.sizes()).scatter_(1, experts, d_chosen);
    if (pool && pool->term) {
      const at::Tensor slopes = probability_slopes(*pool, d_all.size(1));
      d_all.add_(uses.defined() ? uses.mul(slopes) : slopes);
    }
    d_all.mul_(probabilities);
    return d_all.addcmul_(probabilities, d_all.sum(1, /*keepdim=*/true), -1);
  };
  if (normalizes) chosen.div_(chosen.sum(1, /*keepdim=*/true));
  return {experts, with_backward(scores, chosen, backward)};
}

Router::Router(const Scope& scope, const RouterShape& shape)
    : shape_(shape),
      block_(scope.index),
      weight_(scope.parameter(shape.name + ".weight")),
      bias_(shape.has_bias ? scope.parameter(shape.name + ".bias") : Parameter()),
      adapter_(ParameterFactors::find(scope.parameters, scope.prefix + shape.name + ".weight")),
      remakes_(scope.parameters.remakes_activations) {}

at::Tensor Router::weight() const {
  const at::Tensor plain = weight_.value.to(at::kFloat);
  return adapter_ ? adapted_router(plain, *adapter_) : plain;
}

Routing Router::operator()(const Remakeable& x, const TokenBatch& batch) const {
  const at::Tensor scores =
      kernels::linear(x.value.detach().to(at::kFloat), weight(),
                      shape_.has_bias ? bias_.value.to(at::kFloat) : at::Tensor());
  const auto input = remakes_ ? x.remake : Remakeable::kept(x.value).remake;
  const auto backward = [this, input](const at::Tensor& d_scores) {
    if (bias_.grad.defined()) bias_.grad.add_(d_scores.sum(0));
    // No choice depends on the gradient, so it is rounded as any projection's is.
    const at::Tensor dy = d_scores.to(weight_.value.scalar_type());
    if (weight_.grad.defined()) kernels::add_linear_weight_grad(weight_.grad, dy, input());
    if (!adapter_) return kernels::linear_input_grad(dy, weight_.value);
    const at::Tensor d_weight = d_scores.new_zeros(weight_.value.sizes());
    kernels::add_linear_weight_grad(d_weight, dy, input());
    router_adapter_backward(d_weight, *adapter_);
    return kernels::linear_input_grad(dy, weight().to(dy.scalar_type()));
  };
  return choose_experts(with_backward(x.value, scores, backward), shape_, block_, batch);
}

}  // namespace xlaunch
