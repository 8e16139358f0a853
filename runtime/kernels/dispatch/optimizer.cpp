#include "runtime/kernels/optimizer.h"

#include "env/base/error.h"
#include "env/worker/span.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/table.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels {

namespace {

void check_within(const Stretch& stretch, const at::Tensor& flat) {
  if (stretch.at >= 0 && stretch.count >= 0 && stretch.at + stretch.count <= flat.numel()) return;
  fail("{} elements from {} do not lie within {}", stretch.count, stretch.at, flat.numel());
}

// The table that can take this shard as plain memory, or an empty one.
const KernelTable& kernels_for_shard(const ShardState& shard, std::span<const TensorRun> runs,
                                     at::ScalarType moments) {
  static const KernelTable none;
  const auto& [master, grad, first, second, copy, grad_scale] = shard;
  for (const TensorRun& run : runs) check_within(run.stretch, master);
  const int64_t count = master.numel();
  const bool suits = is(master, at::kFloat, {count}) && is(grad, at::kFloat, {count}) &&
                     is_absent_or(first, moments, {count}) &&
                     is_absent_or(second, moments, {count}) && is(grad_scale, at::kFloat, {}) &&
                     (!copy.defined() || (is_plain(copy, 1) && copy.numel() == count));
  return suits ? kernels_for(master, grad, first, second, copy, grad_scale) : none;
}

cpu::ShardBuffers buffers_of(const ShardState& shard) {
  return {.master = shard.master.data_ptr<float>(),
          .grad = shard.grad.data_ptr<float>(),
          .first_moment = data_or_null(shard.first_moment),
          .second_moment = data_or_null(shard.second_moment),
          .moment_type = type_of(shard.first_moment),
          .copy = data_or_null(shard.copy),
          .copy_type = type_of(shard.copy),
          .grad_scale = shard.grad_scale.data_ptr<float>()};
}

}  // namespace

void adamw(const ShardState& shard, std::span<const TensorRun> runs, const AdamWStep& step) {
  const Span span("adamw");
  if (!shard.first_moment.defined() || !shard.second_moment.defined()) {
    fail("AdamW needs two moments");
  }
  const auto moments =
      shard.first_moment.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kFloat;
  const auto kernel = kernels_for_shard(shard, runs, moments).adamw;
  kernel != nullptr ? kernel(buffers_of(shard), runs, step) : twin::adamw(shard, runs, step);
}

void sgd(const ShardState& shard, std::span<const TensorRun> runs, const SgdStep& step) {
  const Span span("sgd");
  const auto kernel = kernels_for_shard(shard, runs, at::kFloat).sgd;
  kernel != nullptr ? kernel(buffers_of(shard), runs, step) : twin::sgd(shard, runs, step);
}

void add_sum_of_squares(const at::Tensor& total, const at::Tensor& values) {
  const Stretch whole{0, values.numel()};
  add_sum_of_squares(total, values, {&whole, 1});
}

void add_sum_of_squares(const at::Tensor& total, const at::Tensor& values,
                        std::span<const Stretch> stretches) {
  const Span span("add_sum_of_squares");
  for (const Stretch& stretch : stretches) check_within(stretch, values);
  const auto kernel = kernels_for(total, values).add_sum_of_squares;
  if (kernel == nullptr || !is(total, at::kDouble, {}) ||
      !is(values, at::kFloat, {values.numel()})) {
    return twin::add_sum_of_squares(total, values, stretches);
  }
  kernel(values.data_ptr<float>(), stretches, total.data_ptr<double>());
}

}  // namespace xlaunch::kernels
