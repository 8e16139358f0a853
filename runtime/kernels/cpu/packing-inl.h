// Copies matrices into the layouts of tiles-inl.h. Included once per instruction set.
#if defined(XLAUNCH_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef XLAUNCH_PACKING_INL_H
#undef XLAUNCH_PACKING_INL_H
#else
#define XLAUNCH_PACKING_INL_H
#endif

#include "runtime/kernels/cpu/scratch.h"
#include "runtime/kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {

// Values as bf16, each in the low half of a word.
template <class T, class Extent>
HWY_INLINE auto load_as_low_halves(const T* from, Extent extent) {
  const hn::Rebind<BFloat16, Floats> narrow;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::PromoteTo(words, hn::BitCast(half_words, load_lanes(narrow, from, extent)));
  } else {
    return hn::PromoteTo(words, hn::BitCast(half_words, hn::DemoteTo(narrow, load(from, extent))));
  }
}

// Loads the step of depth that begins at `row`, with a column in each lane. A step of bf16 spans
// two rows; without `is_whole` the second is missing, and counts as zeros.
template <class Op, class T, class Extent>
HWY_INLINE Vector load_columns(const T* row, int64_t stride, bool is_whole, Extent extent) {
  if constexpr (step_depth<Op> == 1) {
    return load(row, extent);
  } else {
    auto pair = load_as_low_halves(row, extent);
    if (is_whole) pair |= hn::ShiftLeft<16>(load_as_low_halves(row + stride, extent));
    return hn::BitCast(floats, pair);
  }
}

template <class Op, class T>
HWY_INLINE void prefetch_step(const T* row, int64_t stride) {
  __builtin_prefetch(row);
  if constexpr (step_depth<Op> == 2) __builtin_prefetch(row + stride);
}

// `source` is [depth, columns].
template <class Op, class T>
Panels<Op> pack(View<T> source, int64_t depth, int64_t columns, Scratch& space) {
  const Panels<Op> panels(space.reserve<Op>(Panels<Op>::size(depth, columns)), depth);
  const int64_t rows_ahead = 2 * divide_up(2048, columns);  // a few pages' worth
  for (int64_t k = 0; k < depth; k += step_depth<Op>) {
    const T* row = source.row(k);
    const T* ahead = source.row(k + rows_ahead + 1 < depth ? k + rows_ahead : k);
    for_each_vector(columns, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      prefetch_step<Op>(ahead + i, source.stride);
      store(load_columns<Op>(row + i, source.stride, k + 1 < depth, extent),
            reinterpret_cast<float*>(panels.at(k, i)));
    });
  }
  return panels;
}

// One step of depth in each lane; the extent counts elements.
template <class Op, class T, class Extent>
HWY_INLINE Vector load_steps(const T* from, Extent extent) {
  if constexpr (step_depth<Op> == 1) {
    return load(from, extent);
  } else {
    return hn::BitCast(floats, load_lanes(hn::Repartition<Op, Floats>(), from, extent));
  }
}

// A perfect shuffle, repeated log2(lanes) times, transposes a square.
HWY_INLINE void transpose(Vector (&square)[lanes]) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < lanes; round *= 2) {
    Vector shuffled[lanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < lanes / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveWholeLower(floats, square[i], square[i + lanes / 2]);
      shuffled[2 * i + 1] = hn::InterleaveWholeUpper(floats, square[i], square[i + lanes / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < lanes; ++i) square[i] = shuffled[i];
  }
}

// `source` is [columns, depth].
template <class Op, class T>
Panels<Op> pack_transposed(View<T> source, int64_t depth, int64_t columns, Scratch& space) {
  constexpr int64_t square_depth = lanes * step_depth<Op>;
  const Panels<Op> panels(space.reserve<Op>(Panels<Op>::size(depth, columns)), depth);
  for (int64_t column = 0; column < columns; column += lanes) {
    for (int64_t k = 0; k < depth; k += square_depth) {
      const View<T> from = source.from(column, k);
      auto* to = reinterpret_cast<float*>(panels.at(k, column));
      if (column + lanes <= columns && k + square_depth <= depth) {
        Vector square[lanes];
#pragma GCC unroll 16
        for (int64_t i = 0; i < lanes; ++i) square[i] = load_steps<Op>(from.row(i), Whole{});
        transpose(square);
#pragma GCC unroll 16
        for (int64_t i = 0; i < lanes; ++i) store(square[i], to + i * panel_width);
      } else {
        const int64_t rest = std::min(square_depth, depth - k);
        Vector square[lanes];
        for (int64_t i = 0; i < lanes; ++i) {
          square[i] = column + i < columns ? load_steps<Op>(from.row(i), rest) : hn::Zero(floats);
        }
        transpose(square);
        for (int64_t i = 0; i * step_depth<Op> < rest; ++i) store(square[i], to + i * panel_width);
      }
    }
  }
  return panels;
}

// `source` is [rows, depth]. It is copied only to change its type or to complete its last step.
template <class Op, class T>
Left<Op> as_left(View<T> source, int64_t rows, int64_t depth, Scratch& space) {
  if constexpr (std::is_same_v<std::remove_const_t<T>, Op>) {
    if (depth % step_depth<Op> == 0) return {source.data, source.stride, step_depth<Op>};
  }
  const int64_t stride = round_up(depth, lanes);
  const View<Op> copy{space.reserve<Op>(rows * stride), stride};
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(depth, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      store(load(source.row(row) + i, extent), copy.row(row) + i);
    });
  }
  return {copy.data, stride, step_depth<Op>};
}

// `source` is [depth, rows], small enough to stay in the L1 cache, and has room for whole vectors.
// It is copied only to change its type.
template <class Op>
Left<Op> as_transposed_left(View<float> source, int64_t depth, int64_t rows, Scratch& space) {
  if constexpr (std::is_same_v<Op, float>) {
    return {source.data, 1, source.stride};
  } else {
    const int64_t stride = source.stride * step_depth<Op>;
    Op* copy = space.reserve<Op>(divide_up(depth, step_depth<Op>) * stride);
    for (int64_t k = 0; k < depth; k += step_depth<Op>) {
      auto* step = reinterpret_cast<float*>(copy + k * source.stride);
      for (int64_t i = 0; i < rows; i += lanes) {
        store(load_columns<Op>(source.row(k) + i, source.stride, k + 1 < depth, Whole{}), step + i);
      }
    }
    return {copy, step_depth<Op>, stride};
  }
}

}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
