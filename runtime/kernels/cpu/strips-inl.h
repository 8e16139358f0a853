// One pass over a product's left operand, in strips that are a tile high. Included once per
// instruction set.
//
// For the strip at each `row` in turn, a product multiplies from(row), advances
// prefetch_during(row) meanwhile, and then calls leave(row).
#if defined(XLAUNCH_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef XLAUNCH_STRIPS_INL_H
#undef XLAUNCH_STRIPS_INL_H
#else
#define XLAUNCH_STRIPS_INL_H
#endif

#include "runtime/kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {

// The strips of a transposed operand, whose source is [depth, rows]. It holds two bands of strips,
// each as [strip][step][row of the strip]. While one band is multiplied the next is packed, a few
// steps after each strip, from the cache lines that the strip's tiles prefetched.
template <class Op, class T>
class TransposedStrips {
 public:
  TransposedStrips(View<T> source, int64_t depth, int64_t rows, Scratch& space)
      : source_(source),
        depth_(depth),
        rows_(rows),
        piece_depth_(round_up(divide_up(depth, band_strips), step_depth<Op>)),
        stride_(strip_stride(depth)),
        data_(space.reserve<Op>(2 * band_strips * stride_)) {
    pack({0, std::min(band_rows, rows), 0, depth});
  }

  Left<Op> from(int64_t row) const {
    return {strip(row), step_depth<Op>, tile_rows * step_depth<Op>};
  }

  Prefetch prefetch_during(int64_t row) const {
    const Piece piece = piece_after(row);
    if (piece.rows <= 0 || piece.depth <= 0) return {};
    return source_.from(piece.k, piece.row).prefetch(piece.depth, piece.rows);
  }

  void leave(int64_t row) const { pack(piece_after(row)); }

 private:
  static constexpr int64_t band_strips = 16;
  static constexpr int64_t band_rows = band_strips * tile_rows;
  // One move of 8 words is quicker than two that make 6, and the next step overwrites the excess.
  static constexpr int64_t moved_words = 8;
  static constexpr int64_t staged_steps = 16;

  // A rectangle of a band. It is empty unless both sizes are positive.
  struct Piece {
    int64_t row, rows;
    int64_t k, depth;
  };

  // An odd number of vectors spreads a band's strips over the cache's sets.
  static int64_t strip_stride(int64_t depth) {
    const int64_t used = divide_up(depth, step_depth<Op>) * tile_rows + moved_words;
    return (divide_up(used, lanes) | 1) * lanes * step_depth<Op>;
  }

  Op* strip(int64_t row) const { return data_ + row / tile_rows % (2 * band_strips) * stride_; }

  Piece piece_after(int64_t row) const {
    const int64_t next = (row / band_rows + 1) * band_rows;
    const int64_t k = row % band_rows / tile_rows * piece_depth_;
    return {next, std::min(band_rows, rows_ - next), k, std::min(piece_depth_, depth_ - k)};
  }

  void pack(Piece piece) const {
    if (piece.rows <= 0) return;
    const View<T> source = source_.from(0, piece.row);
    const int64_t depth = depth_;
    const int64_t stride = stride_;
    Op* const band = strip(piece.row);
    const int64_t end = piece.k + piece.depth;
    // Several steps wait here, since a move that spans two recent stores would stall on them.
    HWY_ALIGN float staged[staged_steps][round_up(band_rows + moved_words, lanes)];
    for (int64_t first = piece.k; first < end; first += staged_steps * step_depth<Op>) {
      const int64_t steps = std::min(staged_steps, divide_up(end - first, step_depth<Op>));
      for (int64_t step = 0, k = first; step < steps; ++step, k += step_depth<Op>) {
        for_each_vector(piece.rows, [&](int64_t i, auto extent) XLAUNCH_INLINE {
          store(load_columns<Op>(source.row(k) + i, source.stride, k + 1 < depth, extent),
                &staged[step][i]);
        });
      }
      Op* to = band + first * tile_rows;
      for (int64_t i = 0; i < piece.rows; i += tile_rows, to += stride) {
#pragma GCC unroll 4
        for (int64_t step = 0; step < steps; ++step) {
          std::memcpy(reinterpret_cast<float*>(to) + step * tile_rows, &staged[step][i],
                      moved_words * sizeof(float));
        }
      }
    }
  }

  View<T> source_;
  int64_t depth_;
  int64_t rows_;
  int64_t piece_depth_;
  int64_t stride_;
  Op* data_;
};

// The strips of an operand whose rows are contiguous.
template <class Op>
struct PlainStrips {
  Left<Op> from(int64_t row) const { return left.from(row); }

  Prefetch prefetch_during(int64_t row) const {
    const int64_t next = std::min(row + tile_rows, rows);
    return {from(next).data, left.row_stride, std::min(tile_rows, rows - next), depth};
  }

  void leave(int64_t) const {}

  Left<Op> left;
  int64_t rows;
  int64_t depth;
};

}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
