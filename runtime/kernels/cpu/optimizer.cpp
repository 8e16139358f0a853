#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "runtime/kernels/cpu/threads.h"

#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t piece_elements = 1 << 16;
// Random bits are drawn for this many elements at a time.
constexpr int64_t run_elements = 256;

// A step's constants, worked out in double precision as PyTorch does.
struct Coefficients {
  Coefficients(const AdamWStep& step, const TensorRun& run, float scale)
      : grad_scale(scale),
        first_rate(1 - step.beta1),
        second_decay(step.beta2),
        second_rate(1 - step.beta2),
        root_correction(1 / std::sqrt(1 - std::pow(step.beta2, step.step))),
        epsilon(step.epsilon),
        weight_decay(1 - step.learning_rate * run.weight_decay),
        step_size(step.learning_rate / (1 - std::pow(step.beta1, step.step))) {}

  float grad_scale, first_rate, second_decay, second_rate;
  float root_correction, epsilon, weight_decay, step_size;
};

// The low 32 random bits of elements `begin` to `begin + count` of the run.
void draw_noise(const TensorRun& run, int64_t begin, int64_t count, uint32_t* noise) {
  const ElementNumbering& numbering = run.numbering;
  const RandomKey key = run.rounding;
  const bool unbroken = numbering.local_columns == numbering.whole_columns;
  for (int64_t done = 0; done < count;) {
    const int64_t local = numbering.first + begin + done;
    const int64_t column = local % numbering.local_columns;
    const int64_t number =
        numbering.offset + local / numbering.local_columns * numbering.whole_columns + column;
    const int64_t length =
        unbroken ? count : std::min(count - done, numbering.local_columns - column);
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) noise[done + i] = key.bits(number + i);
    done += length;
  }
}

// Adds `noise`, 16 bits in each lane, below bf16's last place and cuts there.
template <class Extent>
HWY_INLINE void store_stochastically(Vector value, hn::Vec<decltype(words)> noise, BFloat16* to,
                                     Extent extent) {
  const auto sum = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(value)),
                                  hn::Set(words, 0x7FC00000), hn::BitCast(words, value) + noise);
  const hn::Rebind<BFloat16, Floats> narrow;
  store_lanes(hn::BitCast(narrow, hn::TruncateTo(half_words, hn::ShiftRight<16>(sum))), narrow, to,
              extent);
}

template <class Moment, class Copy>
void update_run(const ShardBuffers& buffers, const TensorRun& run, const Coefficients c,
                int64_t begin, int64_t count) {
  constexpr bool rounds = std::is_same_v<Moment, BFloat16>;
  std::array<uint32_t, run_elements> noise;
  if constexpr (rounds) draw_noise(run, begin, count, noise.data());

  const int64_t at = run.stretch.at + begin;
  float* master = buffers.master + at;
  const float* grads = buffers.grad + at;
  Moment* firsts = static_cast<Moment*>(buffers.first_moment) + at;
  Moment* seconds = static_cast<Moment*>(buffers.second_moment) + at;
  Copy* copy = buffers.copy ? static_cast<Copy*>(buffers.copy) + at : nullptr;
  for_each_vector(count, [&](int64_t i, auto extent) XLAUNCH_INLINE {
    const Vector grad = load(grads + i, extent) * splat(c.grad_scale);
    const Vector old_first = load(firsts + i, extent);
    const Vector first = hn::MulAdd(grad - old_first, splat(c.first_rate), old_first);
    const Vector second = hn::MulAdd(grad * splat(c.second_rate), grad,
                                     load(seconds + i, extent) * splat(c.second_decay));
    const Vector denominator =
        hn::MulAdd(hn::Sqrt(second), splat(c.root_correction), splat(c.epsilon));
    const Vector weight = hn::NegMulAdd(first / denominator, splat(c.step_size),
                                        load(master + i, extent) * splat(c.weight_decay));
    store(weight, master + i, extent);
    if (copy) store(weight, copy + i, extent);
    if constexpr (rounds) {
      const auto bits = load_lanes(words, noise.data() + i, extent);
      store_stochastically(first, bits & hn::Set(words, 0xFFFF), firsts + i, extent);
      store_stochastically(second, hn::ShiftRight<16>(bits), seconds + i, extent);
    } else {
      store(first, firsts + i, extent);
      store(second, seconds + i, extent);
    }
  });
}

void adamw(const ShardBuffers& buffers, const TensorRun& run, const AdamWStep& step) {
  const Coefficients coefficients(step, run, *buffers.grad_scale);
  with_type(buffers.copy_type, [&]<class Copy>() HWY_ATTR {
    const auto update =
        buffers.moment_type == Type::bf16 ? update_run<BFloat16, Copy> : update_run<float, Copy>;
    parallel_for(run.stretch.count, piece_elements, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; i += run_elements) {
        update(buffers, run, coefficients, i, std::min(run_elements, end - i));
      }
    });
  });
}

// In double precision, where no finite fp32 overflows.
double sum_of_squares(const float* values, int64_t count) {
  std::vector<double> sums(divide_up(count, piece_elements));
  parallel_for(count, piece_elements, [&](int64_t begin, int64_t end) HWY_ATTR {
    const hn::Repartition<double, Floats> doubles;
    auto lower_sum = hn::Zero(doubles);
    auto upper_sum = hn::Zero(doubles);
    for_each_vector(end - begin, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector value = load(values + begin + i, extent);
      const auto lower = hn::PromoteLowerTo(doubles, value);
      const auto upper = hn::PromoteUpperTo(doubles, value);
      lower_sum = hn::MulAdd(lower, lower, lower_sum);
      upper_sum = hn::MulAdd(upper, upper, upper_sum);
    });
    sums[begin / piece_elements] = hn::ReduceSum(doubles, lower_sum + upper_sum);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace
}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace xlaunch::kernels::cpu {

HWY_EXPORT(adamw);
HWY_EXPORT(sum_of_squares);

void adamw(const ShardBuffers& shard, std::span<const TensorRun> runs, const AdamWStep& step) {
  if (!std::isfinite(*shard.grad_scale)) return;
  for (const TensorRun& run : runs) HWY_DYNAMIC_DISPATCH(adamw)(shard, run, step);
}

void add_sum_of_squares(const float* values, std::span<const Stretch> stretches, double* total) {
  for (const auto& [at, count] : stretches) {
    *total += HWY_DYNAMIC_DISPATCH(sum_of_squares)(values + at, count);
  }
}

}  // namespace xlaunch::kernels::cpu
#endif
