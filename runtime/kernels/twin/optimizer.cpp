#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>

#include "runtime/kernels/twin/operators.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels::twin {
namespace {

// ATen's integers are signed, so its own shift would drag the sign along.
at::Tensor bit_field(const at::Tensor& x, int low, int count) {
  return x.bitwise_right_shift(low).bitwise_and(static_cast<int64_t>((uint64_t{1} << count) - 1));
}

at::Tensor xor_shift(const at::Tensor& x, int shift) {
  return x.bitwise_xor(bit_field(x, shift, 64 - shift));
}

at::Tensor element_numbers(const ElementNumbering& numbering, const at::Tensor& run) {
  const auto j = at::arange(run.numel(), run.options().dtype(at::kLong)) + numbering.first;
  return numbering.offset + j.div(numbering.local_columns, "floor") * numbering.whole_columns +
         j.remainder(numbering.local_columns);
}

// Adds 16 random bits below bf16's last place and cuts there. The result is still fp32.
at::Tensor round_stochastically(const at::Tensor& values, const at::Tensor& noise) {
  const auto cut = (values.view(at::kInt) + noise.to(at::kInt)).bitwise_and(-0x10000);
  return values.where(values.isnan(), cut.view(at::kFloat));
}

// Calls `update` with views of the state and a scaled copy of the gradient, a bounded piece of a
// run at a time. Unlike the kernels, this waits for the device to read the scale.
template <class Update>
void for_each_run(const ShardState& shard, std::span<const TensorRun> runs, Update update) {
  constexpr int64_t piece_elements = 1 << 22;
  const auto scale = shard.grad_scale.item<float>();
  if (!std::isfinite(scale)) return;
  for (TensorRun run : runs) {
    for (int64_t done = 0; done < run.stretch.count; done += piece_elements) {
      const int64_t count = std::min(piece_elements, run.stretch.count - done);
      const auto piece = [&](const at::Tensor& flat) {
        return flat.defined() ? flat.narrow(0, run.stretch.at + done, count) : flat;
      };
      update({piece(shard.master), piece(shard.grad) * scale, piece(shard.first_moment),
              piece(shard.second_moment)},
             run);
      if (shard.copy.defined()) piece(shard.copy).copy_(piece(shard.master));
      run.numbering.first += count;
    }
  }
}

}  // namespace

at::Tensor random_bits(RandomKey key, const at::Tensor& counters, int low, int count) {
  auto x = (counters + 1) * static_cast<int64_t>(RandomKey::increment) +
           static_cast<int64_t>(key.state());
  x = xor_shift(x, 30) * static_cast<int64_t>(0xBF58476D1CE4E5B9);
  x = xor_shift(x, 27) * static_cast<int64_t>(0x94D049BB133111EB);
  return bit_field(xor_shift(x, 31), low, count);
}

void adamw(const ShardState& shard, std::span<const TensorRun> runs, const AdamWStep& step) {
  const double correction1 = 1 - std::pow(step.beta1, step.step);
  const double correction2 = 1 - std::pow(step.beta2, step.step);
  for_each_run(shard, runs, [&](const ShardState& own, const TensorRun& run) {
    // For fp32 moments these two are the moments themselves.
    const auto first = own.first_moment.to(at::kFloat);
    const auto second = own.second_moment.to(at::kFloat);
    first.lerp_(own.grad, 1 - step.beta1);
    second.mul_(step.beta2).addcmul_(own.grad, own.grad, 1 - step.beta2);

    const auto denominator = second.sqrt().div_(std::sqrt(correction2)).add_(step.epsilon);
    own.master.mul_(1 - step.learning_rate * run.weight_decay);
    own.master.addcdiv_(first, denominator, -step.learning_rate / correction1);
    if (own.first_moment.scalar_type() != at::kBFloat16) return;
    const auto noise = random_bits(run.rounding, element_numbers(run.numbering, own.master), 0, 32);
    own.first_moment.copy_(round_stochastically(first, bit_field(noise, 0, 16)));
    own.second_moment.copy_(round_stochastically(second, bit_field(noise, 16, 16)));
  });
}

void sgd(const ShardState& shard, std::span<const TensorRun> runs, const SgdStep& step) {
  for_each_run(shard, runs, [&](const ShardState& own, const TensorRun& run) {
    at::Tensor change = own.grad.add_(own.master, run.weight_decay);
    if (own.first_moment.defined()) change = own.first_moment.mul_(step.momentum).add_(change);
    own.master.sub_(change, step.learning_rate);
  });
}

void add_sum_of_squares(const at::Tensor& total, const at::Tensor& values,
                        std::span<const Stretch> stretches) {
  for (const auto& [at, count] : stretches) {
    total.add_(
        values.narrow(0, at, count).norm(2, at::IntArrayRef{0}, false, at::kDouble).square());
  }
}

}  // namespace xlaunch::kernels::twin
