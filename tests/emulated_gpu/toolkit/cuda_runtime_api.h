#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

// As much of CUDA C++ as runtime/kernels/cuda uses, for the host's compiler. See ../blocks.cpp.

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
// Blocks run one after another.
#define __shared__ static

struct dim3 {
  dim3(unsigned columns = 1, unsigned rows = 1) : x(columns), y(rows) {}
  unsigned x;
  unsigned y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 gridDim, blockDim, blockIdx, threadIdx;
// Kernels, fills and copies.
inline int64_t queued_by_source = 0;

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchFailure };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
using cudaStream_t = void*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream = nullptr;
};

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
double exchange_in_warp(double value, int distance);
void __syncthreads();

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               std::type_identity_t<Parameters>... arguments) {
  return run_grid(*config, [&] { kernel(arguments...); });
}

inline cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                     size_t width, size_t height, cudaMemcpyKind, cudaStream_t) {
  ++queued_by_source;
  for (size_t row = 0; row < height; ++row) {
    std::memcpy(static_cast<char*>(to) + row * to_pitch,
                static_cast<const char*>(from) + row * from_pitch, width);
  }
  return cudaSuccess;
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  return static_cast<T>(exchange_in_warp(value, distance));
}

inline void __stwb(uint4* to, uint4 word) {
  *to = word;
}

inline void atomicAdd(double* total, double value) {
  *total += value;
}

inline float rsqrtf(float x) {
  return 1 / std::sqrt(x);
}

using std::min;
