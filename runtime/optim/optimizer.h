#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "runtime/job/plan/unit_layout.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/tensors/random.h"

namespace xlaunch {

struct UpdateStep {
  int64_t number = 1;  // among the updates that were applied
  double learning_rate = 0;
  // As in kernels::ShardState: it unscales and clips, or if it is not finite skips the update.
  at::Tensor grad_scale;
  RandomKey rounding;
};

// AdamW or SGD on one flat shard. It holds moments for that shard alone, and never communicates.
class Optimizer {
 public:
  // A tensor of the shard's size, under torch.optim's name for it.
  struct Moment {
    std::string name;
    at::Tensor values;
  };

  Optimizer(const OptimizerSpec& spec, at::Tensor master, std::vector<PlacedSlice> slices);

  const std::vector<Moment>& moments() const { return moments_; }

  // Updates the master, and writes the new weights to `mirror` too if it is defined.
  void update(const at::Tensor& gradient, const at::Tensor& mirror, const UpdateStep& step);

 private:
  OptimizerSpec spec_;
  at::Tensor master_;
  std::vector<PlacedSlice> slices_;
  std::vector<Moment> moments_;
};

// The elements of `placed` in a flat tensor; undefined if that is.
inline at::Tensor values_of(const PlacedSlice& placed, const at::Tensor& flat) {
  return flat.defined() ? flat.narrow(0, placed.at, placed.slice.count) : flat;
}

}  // namespace xlaunch
