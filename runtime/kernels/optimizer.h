#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "runtime/kernels/optimizer_step.h"

namespace xlaunch::kernels {

// Flat tensors of one length, and what scales the gradient.
struct ShardState {
  at::Tensor master;  // fp32
  at::Tensor grad;    // fp32
  // AdamW's are both fp32 or both bf16. SGD has an fp32 first one if it has momentum.
  at::Tensor first_moment;
  at::Tensor second_moment;
  // If it is defined, the new weights go here too, in its type.
  at::Tensor copy;
  // An fp32 scalar beside the others, which unscales and clips. It is a tensor so that the host
  // need not wait for the gradient's norm. If it is not finite, nothing at all is changed.
  at::Tensor grad_scale;
};

// torch.optim's AdamW and SGD on the given runs of a shard, in one pass and on a GPU in one launch.
// Elements between the runs are left alone.
void adamw(const ShardState& shard, std::span<const TensorRun> runs, const AdamWStep& step);
void sgd(const ShardState& shard, std::span<const TensorRun> runs, const SgdStep& step);

// Adds the squares of a flat fp32 tensor, or of some stretches of it, to `total`: an fp64 scalar
// beside it, which is not finite afterwards if any of those elements is not.
void add_sum_of_squares(const at::Tensor& total, const at::Tensor& values);
void add_sum_of_squares(const at::Tensor& total, const at::Tensor& values,
                        std::span<const Stretch> stretches);

}  // namespace xlaunch::kernels
