#include "runtime/kernels/cpu/matrix_units.h"

#include "runtime/kernels/cpu/threads.h"

#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/matrix_units.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {
namespace {

// A band of the left operand stays in the L2 cache while the right one's panels pass over it.
constexpr int64_t block_tokens = 512;
constexpr int64_t band_rows = 256;
// Shorter blocks are filled with zeros up to a multiple of this.
constexpr int64_t token_multiple = 64;
// An odd number of cache lines keeps a column from falling into few cache sets.
constexpr int64_t band_stride = block_tokens + 32;

// Tokens `k` and `k + 1` of some columns, with zeros for those that `source` does not have.
template <class Extent>
HWY_INLINE Vector load_pair(View<BFloat16> source, int64_t tokens, int64_t k, int64_t column,
                            Extent extent) {
  if (k >= tokens) return hn::Zero(floats);
  return load_columns<BFloat16>(source.row(k) + column, source.stride, k + 1 < tokens, extent);
}

// From [tokens, rows] to [rows, depth], in whole vectors of rows.
void transpose_band(View<BFloat16> source, int64_t tokens, int64_t rows, int64_t depth,
                    BFloat16* band) {
  for (int64_t k = 0; k < depth; k += 2 * lanes) {
    for_each_vector(rows, [&](int64_t row, auto extent) XLAUNCH_INLINE {
      Vector square[lanes];
      for (int64_t i = 0; i < lanes; ++i) {
        square[i] = load_pair(source, tokens, k + 2 * i, row, extent);
      }
      transpose(square);
      for (int64_t i = 0; i < lanes; ++i) {
        store(square[i], reinterpret_cast<float*>(band + (row + i) * band_stride + k));
      }
    });
  }
}

void add_weight_grad_by(const BlockKernel& kernel, const Matrix& grad, const Matrix& dy,
                        const Matrix& x) {
  thread_local Scratch shared_panels;
  for (int64_t first = 0; first < x.rows; first += block_tokens) {
    const int64_t tokens = std::min(block_tokens, x.rows - first);
    const int64_t depth = round_up(tokens, token_multiple);
    const Panels<BFloat16> right(
        shared_panels.reserve<BFloat16>(Panels<BFloat16>::size(depth, x.columns)), depth);
    const View<BFloat16> inputs = view_of<BFloat16>(x).from(first, 0);
    parallel_for(depth, token_multiple, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t k = begin; k < end; k += 2) {
        for_each_vector(x.columns, [&](int64_t i, auto extent) XLAUNCH_INLINE {
          store(load_pair(inputs, tokens, k, i, extent), reinterpret_cast<float*>(right.at(k, i)));
        });
      }
    });
    parallel_for(grad.rows, band_rows, [&](int64_t row, int64_t end) HWY_ATTR {
      thread_local Scratch own_band;
      auto* band = own_band.reserve<BFloat16>(band_rows * band_stride);
      transpose_band(view_of<BFloat16>(dy).from(first, row), tokens, end - row, depth, band);
      for (int64_t column = 0; column < grad.columns; column += panel_width) {
        kernel.add({end - row, std::min(panel_width, grad.columns - column), depth, band,
                    band_stride, right.at(0, column), panel_width,
                    view_of<float>(grad).row(row) + column, grad.columns});
      }
      kernel.release();
    });
  }
}

}  // namespace
}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace xlaunch::kernels::cpu {

HWY_EXPORT(add_weight_grad_by);

void add_weight_grad_by(const BlockKernel& kernel, const Matrix& grad, const Matrix& dy,
                        const Matrix& x) {
  HWY_DYNAMIC_DISPATCH(add_weight_grad_by)(kernel, grad, dy, x);
}

}  // namespace xlaunch::kernels::cpu
#endif
