#include "runtime/optim/optimizer.h"

#include <limits>

#include "runtime/kernels/optimizer.h"
#include "runtime/nn/parameter.h"

namespace xlaunch {

Optimizer::Optimizer(const OptimizerSpec& spec, at::Tensor master, std::vector<PlacedSlice> slices)
    : spec_(spec), master_(std::move(master)), slices_(std::move(slices)) {
  const auto add_moment = [&](const char* name, DType dtype) {
    moments_.push_back(
        {name, master_.new_zeros(master_.sizes(), master_.options().dtype(scalar_type(dtype)))});
  };
  if (spec.algorithm == Algorithm::adamw) {
    add_moment("exp_avg", spec.moment_dtype);
    add_moment("exp_avg_sq", spec.moment_dtype);
  } else if (spec.momentum > 0) {
    add_moment("momentum_buffer", DType::fp32);
  }
}

void Optimizer::update(const at::Tensor& gradient, const at::Tensor& mirror,
                       const UpdateStep& step) {
  for (const PlacedSlice& placed : slices_) {
    const Slice& slice = placed.slice;
    const at::Tensor weights = values_of(placed, master_);
    const at::Tensor grad = values_of(placed, gradient);
    const auto moment = [&](size_t i) { return values_of(placed, moments_[i].values); };
    const double decay = placed.decays || spec_.decay_all ? spec_.weight_decay : 0;

    if (spec_.algorithm == Algorithm::adamw) {
      kernels::adamw(
          weights, grad, moment(0), moment(1), values_of(placed, mirror),
          {.learning_rate = step.learning_rate,
           .beta1 = spec_.beta1,
           .beta2 = spec_.beta2,
           .epsilon = spec_.epsilon,
           .weight_decay = decay,
           // The correction fades as steps pass, so the last of all has none.
           .step = spec_.bias_correction ? step.number : std::numeric_limits<int64_t>::max(),
           .grad_scale = step.grad_scale,
           .rounding = step.rounding.fold(slice.name),
           .numbering = {slice.first, slice.offset, slice.block_columns, slice.whole_columns}});
      continue;
    }
    grad.mul_(step.grad_scale).add_(weights, decay);
    weights.sub_(moments_.empty() ? grad : moment(0).mul_(spec_.momentum).add_(grad),
                 step.learning_rate);
    if (mirror.defined()) values_of(placed, mirror).copy_(weights);
  }
}

}  // namespace xlaunch
