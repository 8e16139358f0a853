// One launch serves all the tensors of a shard. Their runs are among the kernel's parameters, so
// nothing has to be copied to the device beforehand.

#include <type_traits>

#include "runtime/kernels/cuda/packs.cuh"

namespace xlaunch::kernels::cuda {

namespace {

constexpr int threads = 256;
// A kernel's parameters may take 4 KB. More runs than this take more launches.
constexpr size_t most_runs = 48;

// Packs lie at multiples of their length, so a stretch may begin and end within one.
__host__ __device__ int64_t first_pack_of(const Stretch& stretch) {
  return stretch.at / wide * wide;
}

int64_t blocks_for(const Stretch& stretch) {
  return divide_up(stretch.at + stretch.count - first_pack_of(stretch), threads * wide);
}

// Calls visit(width, at) for the pack at `at`, or else for each of its elements in the stretch.
template <class Visit>
__device__ void visit_pack(const Stretch& stretch, int64_t at, bool is_aligned, Visit visit) {
  const int64_t end = stretch.at + stretch.count;
  if (is_aligned && at >= stretch.at && at + wide <= end) {
    visit(std::integral_constant<int, wide>(), at);
    return;
  }
  for (int64_t i = at > stretch.at ? at : stretch.at; i < at + wide && i < end; ++i) {
    visit(std::integral_constant<int, 1>(), i);
  }
}

struct Runs {
  struct Run {
    Stretch stretch;
    RandomKey rounding;
    ElementNumbering numbering;
    float decay;
    unsigned end_block;
  };
  Run each[most_runs];
};

template <class Rule, class Moment, class Copy>
__global__ void __launch_bounds__(threads)
    update_kernel(const __grid_constant__ Runs runs, Rule rule, cpu::ShardBuffers shard,
                  bool is_aligned) {
  const float scale = *shard.grad_scale;
  if (!std::isfinite(scale)) return;
  int index = 0;
  while (blockIdx.x >= runs.each[index].end_block) ++index;
  const Runs::Run& run = runs.each[index];
  const int64_t block = blockIdx.x - (index > 0 ? runs.each[index - 1].end_block : 0);
  auto* firsts = static_cast<Moment*>(shard.first_moment);
  auto* seconds = static_cast<Moment*>(shard.second_moment);

  const int64_t pack = first_pack_of(run.stretch) + (block * threads + threadIdx.x) * wide;
  visit_pack(run.stretch, pack, is_aligned, [&](auto width, int64_t at) {
    constexpr int n = decltype(width)::value;
    const auto grads = load<n>(shard.grad + at);
    auto weights = load<n>(shard.master + at);
    auto first = load_or_zero<n>(firsts, at);
    auto second = load_or_zero<n>(seconds, at);
#pragma unroll
    for (int i = 0; i < n; ++i) {
      rule.update(weights[i], grads[i] * scale, first[i], second[i], run.decay);
      if constexpr (!std::is_same_v<Moment, float>) {
        element::round_moments(run.rounding, run.numbering, at + i - run.stretch.at, first[i],
                               second[i]);
      }
    }
    store(shard.master + at, weights);
    if (firsts != nullptr) store(firsts + at, first);
    if (seconds != nullptr) store(seconds + at, second);
    if (shard.copy != nullptr) store(static_cast<Copy*>(shard.copy) + at, weights);
  });
}

template <class Moment, class Rule>
void update(const cpu::ShardBuffers& shard, std::span<const TensorRun> all, const Rule& rule) {
  const bool is_aligned = allows_wide(
      wide, {shard.master, shard.grad, shard.first_moment, shard.second_moment, shard.copy});
  for (size_t first = 0; first < all.size(); first += most_runs) {
    Runs runs{};
    unsigned blocks = 0;
    for (size_t i = 0; i < std::min(most_runs, all.size() - first); ++i) {
      const TensorRun& run = all[first + i];
      blocks += blocks_for(run.stretch);
      runs.each[i] = {run.stretch, run.rounding, run.numbering, rule.decay_of(run.weight_decay),
                      blocks};
    }
    if (blocks == 0) continue;
    with_type(shard.copy_type, [&]<class Copy>() {
      launch(update_kernel<Rule, Moment, Copy>, {dim3(blocks), dim3(threads)}, runs, rule, shard,
             is_aligned);
    });
  }
}

struct Stretches {
  Stretch each[most_runs];
  int count;
};

// In fp64, so that a finite gradient has a finite norm, and the order of the sums does not show.
__global__ void __launch_bounds__(threads)
    squares_kernel(const __grid_constant__ Stretches stretches, const float* values,
                   bool is_aligned, double* total) {
  double sum = 0;
  for (int index = 0; index < stretches.count; ++index) {
    const Stretch stretch = stretches.each[index];
    for (int64_t pack =
             first_pack_of(stretch) + (int64_t{blockIdx.x} * threads + threadIdx.x) * wide;
         pack < stretch.at + stretch.count; pack += int64_t{gridDim.x} * threads * wide) {
      visit_pack(stretch, pack, is_aligned, [&](auto width, int64_t at) {
        constexpr int n = decltype(width)::value;
        const auto terms = load<n>(values + at);
        for (int i = 0; i < n; ++i) sum += static_cast<double>(terms[i]) * terms[i];
      });
    }
  }
  for (int distance = warp / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(whole_warp, sum, distance);
  }
  __shared__ double of_warp[threads / warp];
  if (threadIdx.x % warp == 0) of_warp[threadIdx.x / warp] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int i = 1; i < threads / warp; ++i) sum += of_warp[i];
  atomicAdd(total, sum);
}

}  // namespace

void adamw(const cpu::ShardBuffers& shard, std::span<const TensorRun> runs, const AdamWStep& step) {
  shard.moment_type == Type::f32 ? update<float>(shard, runs, element::AdamW(step))
                                 : update<__nv_bfloat16>(shard, runs, element::AdamW(step));
}

void sgd(const cpu::ShardBuffers& shard, std::span<const TensorRun> runs, const SgdStep& step) {
  update<float>(shard, runs, element::Sgd(step));
}

void add_sum_of_squares(const float* values, std::span<const Stretch> stretches, double* total) {
  for (size_t first = 0; first < stretches.size(); first += most_runs) {
    Stretches some{};
    int64_t blocks = 0;
    for (const Stretch& stretch :
         stretches.subspan(first, std::min(most_runs, stretches.size() - first))) {
      some.each[some.count++] = stretch;
      blocks = std::max(blocks, blocks_for(stretch));
    }
    if (blocks == 0) continue;
    launch(squares_kernel, {dim3(std::min<int64_t>(blocks, 8 * processor_count())), dim3(threads)},
           some, values, allows_wide(wide, {values}), total);
  }
}

}  // namespace xlaunch::kernels::cuda
