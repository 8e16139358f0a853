// LoRA's narrow products, for all parts of a projection at once and with each part's dropout drawn
// on the way. Every sum has a fixed order, so that tensor-parallel replicas cannot drift apart.

#include "runtime/kernels/cuda/packs.cuh"

namespace xlaunch::kernels::cuda {

namespace {

// What dropout does to one part's input.
struct Mask {
  __device__ Mask(const LowRankParts& parts, int part, const int64_t* counters)
      : key(parts.each[part].dropout_key),
        rate(parts.dropout),
        gain(1 / (1 - parts.dropout)),
        first_column(parts.first_column),
        counters(counters) {}

  // Rounded to T, as the dropout kernel's result is.
  template <class T, size_t N>
  __device__ void apply(std::array<float, N>& values, int64_t token, int64_t column) const {
    const uint64_t first = static_cast<uint64_t>(counters[token]) + first_column + column;
#pragma unroll
    for (size_t i = 0; i < N; ++i) {
      const float kept = static_cast<float>(static_cast<T>(values[i] * gain));
      values[i] = key.uniform(first + i) < rate ? 0 : kept;
    }
  }

  RandomKey key;
  float rate;
  float gain;
  int64_t first_column;
  const int64_t* counters;
};

constexpr int threads = 256;

template <class T>
__global__ void join_kernel(const __grid_constant__ LowRankParts parts, const T* up, T* joint) {
  const int64_t at = int64_t{blockIdx.x} * threads + threadIdx.x;
  const int64_t width = parts.count * parts.rank;
  if (at >= parts.outputs * width) return;
  const auto& part = parts.each[at % width / parts.rank];
  const int64_t row = at / width - part.first_output;
  joint[at] = row >= 0 && row < part.rows
                  ? up[(part.first_of_up + row) * parts.rank + at % parts.rank]
                  : static_cast<T>(0.0F);
}

// A warp passes along the rows of two tokens, for sixteen of a part's ranks.
constexpr int tokens_per_warp = 2;
constexpr int ranks_per_warp = warp / tokens_per_warp;
constexpr int warps_per_block = 4;

template <class T, int N>
__global__ void __launch_bounds__(warp* warps_per_block)
    project_kernel(const __grid_constant__ LowRankParts parts, Matrix x, const T* down,
                   const int64_t* counters, T* inner) {
  const int part = static_cast<int>(blockIdx.y) % parts.count;
  const int64_t first_rank = static_cast<int>(blockIdx.y) / parts.count * ranks_per_warp;
  const int64_t first_token =
      (int64_t{blockIdx.x} * warps_per_block + threadIdx.y) * tokens_per_warp;
  const Mask mask(parts, part, counters);
  const T* factor = down + (part * parts.rank + first_rank) * x.columns;

  float sums[tokens_per_warp][ranks_per_warp] = {};
  for (int64_t column = threadIdx.x * N; column < x.columns; column += warp * N) {
    Floats<N> values[tokens_per_warp] = {};
#pragma unroll
    for (int t = 0; t < tokens_per_warp; ++t) {
      if (first_token + t >= x.rows) continue;
      values[t] = load<N>(static_cast<const T*>(x.data) + (first_token + t) * x.columns + column);
      mask.apply<T>(values[t], first_token + t, column);
    }
#pragma unroll
    for (int j = 0; j < ranks_per_warp; ++j) {
      if (first_rank + j >= parts.rank) continue;
      const auto weights = load<N>(factor + j * x.columns + column);
#pragma unroll
      for (int t = 0; t < tokens_per_warp; ++t) {
        for (int i = 0; i < N; ++i) sums[t][j] += values[t][i] * weights[i];
      }
    }
  }

  // Each lane then adds up one of the sums. The odd length spreads the rows over the banks.
  __shared__ float of_lane[warps_per_block][warp][warp + 1];
#pragma unroll
  for (int i = 0; i < warp; ++i) {
    of_lane[threadIdx.y][threadIdx.x][i] = sums[i / ranks_per_warp][i % ranks_per_warp];
  }
  __syncthreads();
  float total = 0;
  for (int lane = 0; lane < warp; ++lane) total += of_lane[threadIdx.y][lane][threadIdx.x];
  const int64_t token = first_token + threadIdx.x / ranks_per_warp;
  const int64_t rank = first_rank + threadIdx.x % ranks_per_warp;
  if (token >= x.rows || rank >= parts.rank) return;
  inner[(token * parts.count + part) * parts.rank + rank] = static_cast<T>(total);
}

// A thread takes one pack of columns for this many tokens, so that they share each load of A.
constexpr int tokens_per_thread = 4;

template <class T, int N>
__global__ void input_grad_kernel(const __grid_constant__ LowRankParts parts, Matrix dx,
                                  const T* d_inner, const T* down, const int64_t* counters) {
  const int64_t column = own_pack() * N;
  if (column >= dx.columns) return;
  // Past the last token, a thread repeats that one and stores nothing.
  const auto token = [&](int t) {
    const int64_t wanted = own_row() * tokens_per_thread + t;
    return wanted < dx.rows ? wanted : dx.rows - 1;
  };
  const auto row = [&](int t) { return static_cast<T*>(dx.data) + token(t) * dx.columns + column; };

  Floats<N> totals[tokens_per_thread];
#pragma unroll
  for (int t = 0; t < tokens_per_thread; ++t) totals[t] = load<N>(row(t));
  for (int part = 0; part < parts.count; ++part) {
    Floats<N> terms[tokens_per_thread] = {};
    for (int64_t j = part * parts.rank; j < (part + 1) * parts.rank; ++j) {
      const auto weights = load<N>(down + j * dx.columns + column);
#pragma unroll
      for (int t = 0; t < tokens_per_thread; ++t) {
        const float grad =
            parts.scale * static_cast<float>(d_inner[token(t) * parts.count * parts.rank + j]);
        for (int i = 0; i < N; ++i) terms[t][i] += grad * weights[i];
      }
    }
    const Mask mask(parts, part, counters);
#pragma unroll
    for (int t = 0; t < tokens_per_thread; ++t) {
      mask.apply<T>(terms[t], token(t), column);
      for (int i = 0; i < N; ++i) totals[t][i] += terms[t][i];
    }
  }
#pragma unroll
  for (int t = 0; t < tokens_per_thread; ++t) {
    if (own_row() * tokens_per_thread + t < dx.rows) store(row(t), totals[t]);
  }
}

// One part's share of a factor's gradient: for each column and rank, a sum over all tokens.
struct Job {
  Matrix wide;  // from the part's first column
  int64_t columns;
  const void* narrow;  // from the part's first rank
  float* grad;
  int64_t column_stride;
  int64_t rank_stride;
  int part;
  bool drops;
  unsigned end_block;
};

struct Jobs {
  Job each[2 * LowRankParts::most];
};

// A block takes four packs of columns and one of ranks, and its threads share out the tokens.
constexpr int column_lanes = 4;
constexpr int token_lanes = threads / column_lanes;
// The sums of all eight ranks would not fit in shared memory at once.
constexpr int ranks_per_pass = 4;

template <class T>
__device__ Floats<wide> load_ranks(const T* from, int64_t count, bool is_aligned) {
  if (is_aligned) return load<wide>(from);
  Floats<wide> values{};
#pragma unroll
  for (int j = 0; j < wide; ++j) values[j] = j < count ? static_cast<float>(from[j]) : 0;
  return values;
}

template <class T, int N>
__global__ void __launch_bounds__(threads)
    factor_grads_kernel(const __grid_constant__ Jobs jobs,
                        const __grid_constant__ LowRankParts parts, const int64_t* counters,
                        bool ranks_are_aligned) {
  int index = 0;
  while (blockIdx.x >= jobs.each[index].end_block) ++index;
  const Job& job = jobs.each[index];
  const unsigned block = blockIdx.x - (index > 0 ? jobs.each[index - 1].end_block : 0);
  // Blocks that read the same columns are neighbours, and so find them in the cache.
  const auto rank_packs = static_cast<unsigned>(divide_up(parts.rank, wide));
  const int64_t first_rank = block % rank_packs * wide;
  const int64_t first_column = int64_t{block / rank_packs} * column_lanes * N;
  const int64_t column = first_column + threadIdx.x * N;
  const Mask mask(parts, job.part, counters);

  Floats<N> sums[wide] = {};
  const int64_t tokens = column < job.columns ? job.wide.rows : 0;
#pragma unroll 2
  for (int64_t token = threadIdx.y; token < tokens; token += token_lanes) {
    auto values = load<N>(static_cast<const T*>(job.wide.data) + token * job.wide.columns + column);
    if (job.drops) mask.apply<T>(values, token, column);
    const auto ranks = load_ranks(
        static_cast<const T*>(job.narrow) + token * parts.count * parts.rank + first_rank,
        parts.rank - first_rank, ranks_are_aligned);
#pragma unroll
    for (int j = 0; j < wide; ++j) {
      for (int i = 0; i < N; ++i) sums[j][i] += ranks[j] * values[i];
    }
  }

  constexpr int tile = column_lanes * N;
  __shared__ float of_lane[token_lanes][ranks_per_pass * tile + 1];
  const int own = static_cast<int>(threadIdx.y * column_lanes + threadIdx.x);
#pragma unroll
  for (int pass = 0; pass < wide; pass += ranks_per_pass) {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < ranks_per_pass; ++j) {
      for (int i = 0; i < N; ++i) {
        of_lane[threadIdx.y][j * tile + threadIdx.x * N + i] = sums[pass + j][i];
      }
    }
    __syncthreads();
    const int64_t rank = first_rank + pass + own / tile;
    const int64_t own_column = first_column + own % tile;
    if (own >= ranks_per_pass * tile || rank >= parts.rank || own_column >= job.columns) continue;
    float total = 0;
    for (const auto& lane : of_lane) total += lane[own];
    job.grad[own_column * job.column_stride + rank * job.rank_stride] += parts.scale * total;
  }
}

void* advanced(const void* elements, Type type, int64_t count) {
  return static_cast<char*>(const_cast<void*>(elements)) + count * (type == Type::f32 ? 4 : 2);
}

}  // namespace

void join_up_factors(const void* up, const LowRankParts& parts, const Matrix& joint) {
  with_type(joint.type, [&]<class T>() {
    launch(join_kernel<T>, {dim3(divide_up(joint.rows * joint.columns, threads)), dim3(threads)},
           parts, up, joint.data);
  });
}

void project_dropped(const Matrix& x, const void* down, const LowRankParts& parts,
                     const int64_t* counters, void* inner) {
  const Grid grid{dim3(divide_up(x.rows, tokens_per_warp * warps_per_block),
                       parts.count * divide_up(parts.rank, ranks_per_warp)),
                  dim3(warp, warps_per_block)};
  with_pack(x.type, allows_wide(x.columns, {x.data, down}), [&]<class T, int N>() {
    launch(project_kernel<T, N>, grid, parts, x, down, counters, inner);
  });
}

void add_dropped_input_grad(const Matrix& dx, const void* d_inner, const void* down,
                            const LowRankParts& parts, const int64_t* counters) {
  with_pack(dx.type, allows_wide(dx.columns, {dx.data, down}), [&]<class T, int N>() {
    launch(input_grad_kernel<T, N>,
           grid_over(divide_up(dx.rows, tokens_per_thread), dx.columns / N), parts, dx, d_inner,
           down, counters);
  });
}

void add_factor_grads(const Factor& up, const Factor& down, const LowRankParts& parts,
                      const int64_t* counters) {
  const Type type = (up.grad != nullptr ? up : down).wide.type;
  Jobs jobs{};
  int count = 0;
  for (int i = 0; i < parts.count; ++i) {
    const auto& part = parts.each[i];
    if (up.grad != nullptr) {
      Matrix own = up.wide;
      own.data = advanced(own.data, type, part.first_output);
      jobs.each[count++] = {own,
                            part.rows,
                            advanced(up.narrow, type, i * parts.rank),
                            up.grad + part.first_of_up * parts.rank,
                            parts.rank,
                            1,
                            i,
                            false};
    }
    if (down.grad != nullptr) {
      const int64_t inputs = down.wide.columns;
      jobs.each[count++] = {down.wide,
                            inputs,
                            advanced(down.narrow, type, i * parts.rank),
                            down.grad + i * parts.rank * inputs,
                            1,
                            inputs,
                            i,
                            parts.dropout > 0};
    }
  }
  const std::span all(jobs.each, count);
  const bool is_wide = std::ranges::all_of(all, [](const Job& job) {
    return allows_wide(job.columns, {job.wide.data}) && job.wide.columns % wide == 0;
  });
  unsigned blocks = 0;
  for (Job& job : all) {
    blocks +=
        divide_up(job.columns, column_lanes * (is_wide ? wide : 1)) * divide_up(parts.rank, wide);
    job.end_block = blocks;
  }
  with_pack(type, is_wide, [&]<class T, int N>() {
    launch(factor_grads_kernel<T, N>, {dim3(blocks), dim3(column_lanes, token_lanes)}, jobs, parts,
           counters, allows_wide(parts.rank, {up.narrow, down.narrow}));
  });
}

}  // namespace xlaunch::kernels::cuda
