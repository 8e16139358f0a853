#include "runtime/optim/optimizer.h"

#include <limits>

#include "runtime/kernels/optimizer.h"
#include "runtime/stage/parameter.h"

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
  std::vector<kernels::TensorRun> runs;
  runs.reserve(slices_.size());
  for (const PlacedSlice& placed : slices_) {
    const Slice& slice = placed.slice;
    runs.push_back({{placed.at, slice.count},
                    placed.decays || spec_.decay_all ? spec_.weight_decay : 0,
                    step.rounding.fold(slice.name),
                    {slice.first, slice.offset, slice.block_columns, slice.whole_columns}});
  }
  const auto moment = [&](size_t i) {
    return i < moments_.size() ? moments_[i].values : at::Tensor();
  };
  const kernels::ShardState shard{master_, gradient, moment(0), moment(1), mirror, step.grad_scale};
  if (spec_.algorithm == Algorithm::sgd) {
    return kernels::sgd(shard, runs, {step.learning_rate, spec_.momentum});
  }
  // AdamW's bias correction divides by 1 - beta^step. The largest step makes that 1, and so
  // turns the correction off.
  const int64_t number = spec_.bias_correction ? step.number : std::numeric_limits<int64_t>::max();
  kernels::adamw(shard, runs,
                 {step.learning_rate, spec_.beta1, spec_.beta2, spec_.epsilon, number});
}

}  // namespace xlaunch
