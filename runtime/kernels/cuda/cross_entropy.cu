#include "runtime/kernels/cuda/packs.cuh"

namespace xlaunch::kernels::cuda {

namespace {

using element::LogSumExp;
using element::Pair;

constexpr int threads_per_row = 512;

template <class T, int N>
__global__ void __launch_bounds__(threads_per_row)
    statistics_kernel(const T* logits, int width, const int64_t* targets, float* logsumexp,
                      float* target_logits) {
  const T* row = logits + own_row() * width;
  LogSumExp own;
#pragma unroll 2
  for (int column = threadIdx.x * N; column < width; column += threads_per_row * N) {
    const auto values = load<N>(row + column);
    float largest = values[0];
    for (int i = 1; i < N; ++i) largest = fmaxf(largest, values[i]);
    own.make_room(largest);
    for (int i = 0; i < N; ++i) own.add(values[i]);
  }
  const Pair whole = reduce_row({own.largest, own.sum}, {-FLT_MAX, 0}, [](Pair a, Pair b) {
    LogSumExp both{a.first, a.second};
    both.merge({b.first, b.second});
    return Pair{both.largest, both.sum};
  });
  if (threadIdx.x != 0) return;
  const int64_t target = targets[own_row()];
  logsumexp[own_row()] = LogSumExp{whole.first, whole.second}.value();
  target_logits[own_row()] = target >= 0 && target < width ? static_cast<float>(row[target]) : 0;
}

template <class T, int N>
__global__ void __launch_bounds__(threads_per_row)
    grad_kernel(T* logits, int width, const int64_t* targets, const float* logsumexp,
                const float* scales) {
  T* row = logits + own_row() * width;
  const int64_t wanted = targets[own_row()];
  const int target = wanted >= 0 && wanted < width ? static_cast<int>(wanted) : -1;
  const float whole = logsumexp[own_row()];
  const float scale = scales[own_row()];
  for (int column = threadIdx.x * N; column < width; column += threads_per_row * N) {
    auto values = load<N>(row + column);
    for (int i = 0; i < N; ++i) {
      values[i] = element::logit_grad(values[i], column + i == target, whole, scale);
    }
    store(row + column, values);
  }
}

}  // namespace

void logit_statistics(const Matrix& logits, const int64_t* targets, float* logsumexp,
                      float* target_logits) {
  with_pack(logits.type, allows_wide(logits.columns, {logits.data}), [&]<class T, int N>() {
    launch(statistics_kernel<T, N>, {dim3(logits.rows), dim3(threads_per_row)}, logits.data,
           logits.columns, targets, logsumexp, target_logits);
  });
}

void replace_logits_by_grad(const Matrix& logits, const int64_t* targets, const float* logsumexp,
                            const float* scales) {
  with_pack(logits.type, allows_wide(logits.columns, {logits.data}), [&]<class T, int N>() {
    launch(grad_kernel<T, N>, {dim3(logits.rows), dim3(threads_per_row)}, logits.data,
           logits.columns, targets, logsumexp, scales);
  });
}

}  // namespace xlaunch::kernels::cuda
