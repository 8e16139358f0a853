#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <type_traits>

#include "runtime/kernels/cuda/context.h"
#include "runtime/kernels/cuda/kernels.h"
#include "runtime/kernels/elements.h"
#include "runtime/tensors/slice.h"

// A thread works on a pack of N neighbouring elements, in fp32.
namespace xlaunch::kernels::cuda {

inline constexpr int wide = 8;
inline constexpr int warp = 32;
inline constexpr unsigned whole_warp = 0xFFFFFFFF;

template <int N>
using Floats = std::array<float, N>;

// What one instruction moves. Left to copy a pack, the compiler may move its elements one by one.
template <class T, int N>
using Word = std::conditional_t<N == wide, uint4, T>;

template <int N, class T>
__device__ Floats<N> load(const T* from) {
  constexpr int per_word = N == wide ? 16 / sizeof(T) : 1;
  Floats<N> floats;
  for (int first = 0; first < N; first += per_word) {
    const auto word = *reinterpret_cast<const Word<T, N>*>(from + first);
    T stored[per_word];
    memcpy(static_cast<void*>(stored), &word, sizeof word);
    for (int i = 0; i < per_word; ++i) floats[first + i] = static_cast<float>(stored[i]);
  }
  return floats;
}

template <int N, class T>
__device__ Floats<N> load_or_zero(const T* base, int64_t at) {
  return base != nullptr ? load<N>(base + at) : Floats<N>{};
}

template <size_t N, class T>
__device__ void store(T* to, const std::array<float, N>& floats) {
  constexpr int per_word = N == wide ? 16 / sizeof(T) : 1;
  for (size_t first = 0; first < N; first += per_word) {
    T stored[per_word];
    for (int i = 0; i < per_word; ++i) stored[i] = static_cast<T>(floats[first + i]);
    Word<T, N> word;
    memcpy(static_cast<void*>(&word), stored, sizeof word);
    if constexpr (N == wide) {
      // An ordinary store, but one that the compiler cannot split.
      __stwb(reinterpret_cast<uint4*>(to + first), word);
    } else {
      *to = word;
    }
  }
}

// Whether rows of `width` elements at all these addresses, some of which may be null, can be cut
// into wide packs.
inline bool allows_wide(int64_t width, std::initializer_list<const void*> addresses) {
  return width % wide == 0 && std::ranges::all_of(addresses, [](const void* address) {
           return reinterpret_cast<uintptr_t>(address) % 16 == 0;
         });
}

// Calls body<T>().
template <class Body>
void with_type(Type type, Body body) {
  if (type == Type::f32) {
    body.template operator()<float>();
  } else if (type == Type::bf16) {
    body.template operator()<__nv_bfloat16>();
  } else {
    body.template operator()<__half>();
  }
}

// Calls body<T, N>().
template <class Body>
void with_pack(Type type, bool is_wide, Body body) {
  with_type(type, [&]<class T>() {
    is_wide ? body.template operator()<T, wide>() : body.template operator()<T, 1>();
  });
}

struct Grid {
  dim3 blocks;
  dim3 threads;
};

// Arguments are cast to the kernel's own types, so that plain memory needs no cast of its own.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.stream = current_stream();
  check(cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...));
}

// A thread for each pack of each row; own_row() and own_pack() say which.
inline Grid grid_over(int64_t rows, int64_t packs) {
  const int64_t threads = std::min<int64_t>(divide_up(packs, warp) * warp, 128);
  return {dim3(rows, divide_up(packs, threads)), dim3(threads)};
}

__device__ inline int64_t own_row() {
  return blockIdx.x;
}

__device__ inline int own_pack() {
  return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
}

// Combines `value` over the threads that share threadIdx.y, and gives all of them the result, with
// the same bits. blockDim.x is a power of two up to a warp, or whole warps with blockDim.y == 1.
template <class Combine>
__device__ element::Pair reduce_row(element::Pair value, element::Pair nothing, Combine combine) {
  const auto within_warp = [&](int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value = combine(value, {__shfl_xor_sync(whole_warp, value.first, distance),
                              __shfl_xor_sync(whole_warp, value.second, distance)});
    }
  };
  within_warp(min(static_cast<int>(blockDim.x), warp));
  if (blockDim.x <= warp) return value;

  __shared__ element::Pair of_warp[warp];
  const unsigned lane = threadIdx.x % warp;
  __syncthreads();
  if (lane == 0) of_warp[threadIdx.x / warp] = value;
  __syncthreads();
  value = lane < blockDim.x / warp ? of_warp[lane] : nothing;
  within_warp(warp);
  return value;
}

__device__ inline element::Pair sum_row(element::Pair value) {
  return reduce_row(value, {0, 0}, [](element::Pair a, element::Pair b) {
    return element::Pair{a.first + b.first, a.second + b.second};
  });
}

}  // namespace xlaunch::kernels::cuda
