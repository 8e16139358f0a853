// The kernels that take each row on its own: RMSNorm, SwiGLU, RoPE and cross-entropy.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/cpu/scratch.h"
#include "runtime/kernels/cpu/threads.h"

#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {
namespace {

// About how many elements a thread takes at a time.
constexpr int64_t piece_elements = 1 << 15;
// The most partial sums of a norm's weight gradient, and so the most threads on it.
constexpr int64_t max_partial_sums = 64;

int64_t rows_per_piece(const Matrix& matrix) {
  return divide_up(piece_elements, std::max<int64_t>(matrix.columns, 1));
}

// Calls body(row, index) for each row of `matrix`, in parallel; `row` points to its element type.
template <class Body>
void for_each_row(const Matrix& matrix, const Body& body) {
  with_type(matrix.type, [&]<class T>() HWY_ATTR {
    parallel_for(matrix.rows, rows_per_piece(matrix), [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) body(view_of<T>(matrix).row(row), row);
    });
  });
}

HWY_INLINE float inverse_rms(Vector squares, int64_t width, float epsilon) {
  return 1 / std::sqrt(sum_of_lanes(squares) / width + epsilon);
}

void rms_norm(const Matrix& x, const void* weight, float epsilon, void* y) {
  for_each_row(x, [=]<class T>(const T* in, int64_t row) HWY_ATTR {
    Vector squares = hn::Zero(floats);
    for_each_vector(x.columns, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector value = load(in + i, extent);
      squares = hn::MulAdd(value, value, squares);
    });
    const Vector factor = splat(inverse_rms(squares, x.columns, epsilon));
    const T* scale = static_cast<const T*>(weight);
    T* out = static_cast<T*>(y) + row * x.columns;
    for_each_vector(x.columns, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      store(load(in + i, extent) * factor * load(scale + i, extent), out + i, extent);
    });
  });
}

// `weight_grad` is null or has room for whole vectors.
template <class T>
void rms_norm_row_backward(const T* dy, const T* x, const T* weight, int64_t width, float epsilon,
                           T* dx, float* weight_grad) {
  Vector squares = hn::Zero(floats);
  Vector overlap = hn::Zero(floats);
  for_each_vector(width, [&](int64_t i, auto extent) XLAUNCH_INLINE {
    const Vector value = load(x + i, extent);
    squares = hn::MulAdd(value, value, squares);
    overlap = hn::MulAdd(load(dy + i, extent) * load(weight + i, extent), value, overlap);
  });
  const Vector factor = splat(inverse_rms(squares, width, epsilon));
  const Vector along_normal = splat(sum_of_lanes(overlap) / width) * factor;
  for_each_vector(width, [&](int64_t i, auto extent) XLAUNCH_INLINE {
    const Vector normal = load(x + i, extent) * factor;
    const Vector grad = load(dy + i, extent);
    store(hn::NegMulAdd(normal, along_normal, grad * load(weight + i, extent)) * factor, dx + i,
          extent);
    if (weight_grad) store(hn::MulAdd(grad, normal, load(weight_grad + i)), weight_grad + i);
  });
}

void rms_norm_backward(const void* dy, const Matrix& x, const void* weight, float epsilon, void* dx,
                       float* weight_grad) {
  const int64_t width = x.columns;
  const int64_t grain = std::max(rows_per_piece(x), divide_up(x.rows, max_partial_sums));
  const int64_t pieces = weight_grad ? divide_up(x.rows, grain) : 0;
  thread_local Scratch space;
  const int64_t stride = round_up(width, lanes);
  const View<float> partial_sums{space.reserve<float>(pieces * stride), stride};
  std::fill_n(partial_sums.data, pieces * stride, 0.0F);

  with_type(x.type, [&]<class T>() HWY_ATTR {
    parallel_for(x.rows, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      float* sums = weight_grad ? partial_sums.row(begin / grain) : nullptr;
      for (int64_t row = begin; row < end; ++row) {
        rms_norm_row_backward(static_cast<const T*>(dy) + row * width, view_of<T>(x).row(row),
                              static_cast<const T*>(weight), width, epsilon,
                              static_cast<T*>(dx) + row * width, sums);
      }
    });
  });
  if (pieces == 0) return;
  for_each_vector(width, [&](int64_t i, auto extent) XLAUNCH_INLINE {
    Vector sum = hn::Zero(floats);
    for (int64_t piece = 0; piece < pieces; ++piece) sum += load(partial_sums.row(piece) + i);
    store(load(weight_grad + i, extent) + sum, weight_grad + i, extent);
  });
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exponential(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

void swiglu(const Matrix& gate_up, void* y) {
  for_each_row(gate_up, [=]<class T>(const T* in, int64_t row) HWY_ATTR {
    const int64_t width = gate_up.columns / 2;
    T* out = static_cast<T*>(y) + row * width;
    for_each_vector(width, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector gate = load(in + i, extent);
      store(gate * sigmoid(gate) * load(in + width + i, extent), out + i, extent);
    });
  });
}

void swiglu_backward(const void* dy, const Matrix& gate_up, void* d_gate_up) {
  for_each_row(gate_up, [=]<class T>(const T* in, int64_t row) HWY_ATTR {
    const int64_t width = gate_up.columns / 2;
    const T* grad = static_cast<const T*>(dy) + row * width;
    T* out = static_cast<T*>(d_gate_up) + row * 2 * width;
    for_each_vector(width, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector gate = load(in + i, extent);
      const Vector open = sigmoid(gate);
      const Vector passed = load(grad + i, extent) * open;
      const Vector slope = hn::MulAdd(gate, splat(1) - open, splat(1));
      store(passed * load(in + width + i, extent) * slope, out + i, extent);
      store(passed * gate, out + width + i, extent);
    });
  });
}

void rotate_heads(const Matrix& x, int64_t heads, const Matrix& cos, const Matrix& sin,
                  bool inverse) {
  for_each_row(x, [=]<class T>(T* values, int64_t row) HWY_ATTR {
    const int64_t half = cos.columns;
    for_each_vector(half, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector c = load(view_of<float>(cos).row(row) + i, extent);
      const Vector s = load(view_of<float>(sin).row(row) + i, extent) * splat(inverse ? -1 : 1);
      for (int64_t head = 0; head < heads; ++head) {
        T* pair = values + head * 2 * half + i;
        const Vector first = load(pair, extent);
        const Vector second = load(pair + half, extent);
        store(hn::NegMulAdd(second, s, first * c), pair, extent);
        store(hn::MulAdd(first, s, second * c), pair + half, extent);
      }
    });
  });
}

template <class T>
float log_sum_exp(const T* values, int64_t count) {
  const float most = maximum(values, count);
  if (most == infinity) return most;
  const float shift = most == -infinity ? 0 : most;
  // In runs, so that the many small terms of a large vocabulary are not lost beside a large one.
  constexpr int64_t run = 1024;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += run) {
    Vector sum = hn::Zero(floats);
    for_each_vector(std::min(run, count - begin), [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector term = exponential(load(values + begin + i, extent) - splat(shift));
      sum += within(extent, term, splat(0));
    });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(shift + std::log(total));
}

void logit_statistics(const Matrix& logits, const int64_t* targets, float* logsumexp,
                      float* target_logits) {
  for_each_row(logits, [=]<class T>(const T* values, int64_t row) HWY_ATTR {
    logsumexp[row] = log_sum_exp(values, logits.columns);
    const bool here = targets[row] >= 0 && targets[row] < logits.columns;
    target_logits[row] = here ? hn::GetLane(load(values + targets[row], 1)) : 0;
  });
}

void replace_logits_by_grad(const Matrix& logits, const int64_t* targets, const float* logsumexp,
                            float scale) {
  for_each_row(logits, [=]<class T>(T* values, int64_t row) HWY_ATTR {
    const Vector shift = splat(logsumexp[row]);
    const Vector factor = splat(scale);
    const bool here = targets[row] >= 0 && targets[row] < logits.columns;
    const Vector target = here ? load(values + targets[row], 1) : shift;
    for_each_vector(logits.columns, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      store(exponential(load(values + i, extent) - shift) * factor, values + i, extent);
    });
    if (here) store((exponential(target - shift) - splat(1)) * factor, values + targets[row], 1);
  });
}

}  // namespace
}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace xlaunch::kernels::cpu {

HWY_EXPORT(rms_norm);
HWY_EXPORT(rms_norm_backward);
HWY_EXPORT(swiglu);
HWY_EXPORT(swiglu_backward);
HWY_EXPORT(rotate_heads);
HWY_EXPORT(logit_statistics);
HWY_EXPORT(replace_logits_by_grad);

void rms_norm(const Matrix& x, const void* weight, float epsilon, void* y) {
  HWY_DYNAMIC_DISPATCH(rms_norm)(x, weight, epsilon, y);
}

void rms_norm_backward(const void* dy, const Matrix& x, const void* weight, float epsilon, void* dx,
                       float* weight_grad) {
  HWY_DYNAMIC_DISPATCH(rms_norm_backward)(dy, x, weight, epsilon, dx, weight_grad);
}

void swiglu(const Matrix& gate_up, void* y) {
  HWY_DYNAMIC_DISPATCH(swiglu)(gate_up, y);
}

void swiglu_backward(const void* dy, const Matrix& gate_up, void* d_gate_up) {
  HWY_DYNAMIC_DISPATCH(swiglu_backward)(dy, gate_up, d_gate_up);
}

void rotate_heads(const Matrix& x, int64_t heads, const Matrix& cos, const Matrix& sin,
                  bool inverse) {
  HWY_DYNAMIC_DISPATCH(rotate_heads)(x, heads, cos, sin, inverse);
}

void logit_statistics(const Matrix& logits, const int64_t* targets, float* logsumexp,
                      float* target_logits) {
  HWY_DYNAMIC_DISPATCH(logit_statistics)(logits, targets, logsumexp, target_logits);
}

void replace_logits_by_grad(const Matrix& logits, const int64_t* targets, const float* logsumexp,
                            float scale) {
  HWY_DYNAMIC_DISPATCH(replace_logits_by_grad)(logits, targets, logsumexp, scale);
}

}  // namespace xlaunch::kernels::cpu
#endif
