// Element-wise kernels: each thread handles one pack of elements, and needs no other thread.

#include "runtime/kernels/cuda/packs.cuh"

namespace xlaunch::kernels::cuda {

namespace {

template <class T, int N>
__global__ void swiglu_kernel(const T* gate_up, int width, T* y) {
  const int column = own_pack() * N;
  if (column >= width) return;
  const T* row = gate_up + own_row() * 2 * width;
  const auto gate = load<N>(row + column);
  auto value = load<N>(row + width + column);
  for (int i = 0; i < N; ++i) value[i] = element::swiglu(gate[i], value[i]);
  store(y + own_row() * width + column, value);
}

template <class T, int N>
__global__ void swiglu_backward_kernel(const T* dy, const T* gate_up, int width, T* d_gate_up) {
  const int column = own_pack() * N;
  if (column >= width) return;
  const int64_t at = own_row() * 2 * width + column;
  const auto grad = load<N>(dy + own_row() * width + column);
  auto gate = load<N>(gate_up + at);
  auto value = load<N>(gate_up + at + width);
  for (int i = 0; i < N; ++i) {
    const element::Pair grads = element::swiglu_grad(grad[i], gate[i], value[i]);
    gate[i] = grads.first;
    value[i] = grads.second;
  }
  store(d_gate_up + at, gate);
  store(d_gate_up + at + width, value);
}

// The forward pass, or the backward pass if `dy` is not null.
template <class T, int N>
__global__ void gelu_kernel(const T* dy, const T* x, int width, bool by_tanh, T* result) {
  if (own_pack() * N >= width) return;
  const int64_t at = own_row() * width + own_pack() * N;
  auto values = load<N>(x + at);
  if (dy == nullptr) {
    for (int i = 0; i < N; ++i) values[i] = element::gelu(values[i], by_tanh);
  } else {
    const auto grad = load<N>(dy + at);
    for (int i = 0; i < N; ++i) values[i] = element::gelu_grad(grad[i], values[i], by_tanh);
  }
  store(result + at, values);
}

template <class T, int N>
__global__ void dropout_kernel(const T* x, int width, cpu::Dropout options, const T* addend, T* y) {
  const int column = own_pack() * N;
  if (column >= width) return;
  const int64_t at = own_row() * width + column;
  const uint64_t counter =
      static_cast<uint64_t>(options.counters[own_row()]) + options.first_column + column;
  const float kept = 1 / (1 - options.rate);
  const auto values = load<N>(x + at);
  auto result = load_or_zero<N>(addend, at);
  for (int i = 0; i < N; ++i) {
    result[i] += values[i] * (options.key.uniform(counter + i) < options.rate ? 0 : kept);
  }
  store(y + at, result);
}

template <class T, int N>
__global__ void rotate_kernel(T* x, int64_t stride, int heads, int half, const float* cos,
                              const float* sin, float direction) {
  const int pair = own_pack() * N;
  if (pair >= heads * half) return;
  T* head = x + own_row() * stride + pair / half * 2 * half + pair % half;
  const auto c = load<N>(cos + own_row() * half + pair % half);
  const auto s = load<N>(sin + own_row() * half + pair % half);
  auto first = load<N>(head);
  auto second = load<N>(head + half);
  for (int i = 0; i < N; ++i) {
    const element::Pair turned = element::rotate({first[i], second[i]}, c[i], s[i] * direction);
    first[i] = turned.first;
    second[i] = turned.second;
  }
  store(head, first);
  store(head + half, second);
}

}  // namespace

void swiglu(const Matrix& gate_up, void* y) {
  const int64_t width = gate_up.columns / 2;
  with_pack(gate_up.type, allows_wide(width, {gate_up.data, y}), [&]<class T, int N>() {
    launch(swiglu_kernel<T, N>, grid_over(gate_up.rows, width / N), gate_up.data, width, y);
  });
}

void swiglu_backward(const void* dy, const Matrix& gate_up, void* d_gate_up) {
  const int64_t width = gate_up.columns / 2;
  with_pack(gate_up.type, allows_wide(width, {dy, gate_up.data, d_gate_up}), [&]<class T, int N>() {
    launch(swiglu_backward_kernel<T, N>, grid_over(gate_up.rows, width / N), dy, gate_up.data,
           width, d_gate_up);
  });
}

void gelu(const Matrix& x, bool by_tanh, void* y) {
  cuda::gelu_backward(nullptr, x, by_tanh, y);
}

void gelu_backward(const void* dy, const Matrix& x, bool by_tanh, void* dx) {
  with_pack(x.type, allows_wide(x.columns, {dy, x.data, dx}), [&]<class T, int N>() {
    launch(gelu_kernel<T, N>, grid_over(x.rows, x.columns / N), dy, x.data, x.columns, by_tanh, dx);
  });
}

void dropout(const Matrix& x, const cpu::Dropout& options, const void* addend, void* y) {
  with_pack(x.type, allows_wide(x.columns, {x.data, addend, y}), [&]<class T, int N>() {
    launch(dropout_kernel<T, N>, grid_over(x.rows, x.columns / N), x.data, x.columns, options,
           addend, y);
  });
}

void rotate_heads(const Matrix& x, int64_t heads, const Matrix& cos, const Matrix& sin,
                  bool inverse) {
  const int64_t half = cos.columns;
  if (heads * half == 0) return;
  const bool is_wide = x.columns % wide == 0 && allows_wide(half, {x.data, cos.data, sin.data});
  with_pack(x.type, is_wide, [&]<class T, int N>() {
    launch(rotate_kernel<T, N>, grid_over(x.rows, heads * half / N), x.data, x.columns, heads, half,
           cos.data, sin.data, inverse ? -1 : 1);
  });
}

}  // namespace xlaunch::kernels::cuda
