// Vectors of fp32 over memory of any of the three types. Included once per instruction set.
#if defined(XLAUNCH_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef XLAUNCH_VECTORS_INL_H
#undef XLAUNCH_VECTORS_INL_H
#else
#define XLAUNCH_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/kernels/cpu/kernels.h"
#include "runtime/kernels/cpu/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using BFloat16 = hwy::bfloat16_t;
using Float16 = hwy::float16_t;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr hn::RebindToUnsigned<Floats> words;
inline constexpr hn::Rebind<uint16_t, Floats> half_words;
inline constexpr int64_t lanes = hn::MaxLanes(floats);

// Whether the processor itself converts between fp16 and fp32.
inline constexpr bool converts_float16 = HWY_TARGET <= HWY_AVX2 || (HWY_TARGET & HWY_ALL_NEON) != 0;

inline constexpr float infinity = std::numeric_limits<float>::infinity();

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

// Calls body.operator()<T>() with the element type that `type` names.
template <class Body>
void with_type(Type type, const Body& body) {
  switch (type) {
    case Type::f32: return body.template operator()<float>();
    case Type::bf16: return body.template operator()<BFloat16>();
    case Type::f16: return body.template operator()<Float16>();
  }
}

// Rows that lie `stride` elements apart.
template <class T>
struct View {
  T* row(int64_t index) const { return data + index * stride; }
  View from(int64_t first_row, int64_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
  Prefetch prefetch(int64_t rows, int64_t columns) const { return {data, stride, rows, columns}; }

  T* data;
  int64_t stride;
};

template <class T>
View<T> view_of(const Matrix& matrix) {
  return {static_cast<T*>(matrix.data), matrix.columns};
}

// How many lanes an access covers: all, or a count. Loads fill the other lanes with zeros.
struct Whole {};

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_lanes(Tag tag, const hn::TFromD<Tag>* from, Whole) {
  return hn::LoadU(tag, from);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_lanes(Tag tag, const hn::TFromD<Tag>* from, int64_t count) {
  return hn::LoadN(tag, from, count);
}

template <class Tag>
HWY_INLINE void store_lanes(hn::Vec<Tag> value, Tag tag, hn::TFromD<Tag>* to, Whole) {
  hn::StoreU(value, tag, to);
}

template <class Tag>
HWY_INLINE void store_lanes(hn::Vec<Tag> value, Tag tag, hn::TFromD<Tag>* to, int64_t count) {
  hn::StoreN(value, tag, to, count);
}

template <class T, class Extent = Whole>
HWY_INLINE Vector load(const T* from, Extent extent = {}) {
  if constexpr (std::is_same_v<T, float>) {
    return load_lanes(floats, from, extent);
  } else {
    const hn::Rebind<T, Floats> narrow;
    const auto value = load_lanes(narrow, from, extent);
    const Vector wide = hn::PromoteTo(floats, value);
    if constexpr (std::is_same_v<T, BFloat16> || converts_float16) return wide;
    // Highway's emulation reads infinity and NaN as large numbers.
    const auto exponent = hn::Set(words, 0x7C00);
    const auto bits = hn::PromoteTo(words, hn::BitCast(half_words, value));
    const auto special = hn::RebindMask(floats, (bits & exponent) == exponent);
    return wide | hn::IfThenElseZero(special, hn::Set(floats, infinity));
  }
}

// Rounds to the nearest T.
template <class T, class Extent = Whole>
HWY_INLINE void store(Vector value, T* to, Extent extent = {}) {
  if constexpr (std::is_same_v<T, float>) {
    store_lanes(value, floats, to, extent);
  } else {
    const hn::Rebind<T, Floats> narrow;
    store_lanes(hn::DemoteTo(narrow, value), narrow, to, extent);
  }
}

// `value` within the extent, and `filler` beyond it.
HWY_INLINE Vector within(Whole, Vector value, Vector) {
  return value;
}

HWY_INLINE Vector within(int64_t count, Vector value, Vector filler) {
  return hn::IfThenElse(hn::FirstN(floats, count), value, filler);
}

// Covers `count` elements by calls of body(index of the first, extent).
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(i, Whole{});
  if (i < count) body(i, count - i);
}

// Marks a lambda that is a loop's body.
#define XLAUNCH_INLINE HWY_ATTR __attribute__((always_inline))

HWY_INLINE Vector splat(float value) {
  return hn::Set(floats, value);
}

HWY_INLINE float sum_of_lanes(Vector value) {
  return hn::ReduceSum(floats, value);
}

// May overlook a NaN.
template <class T>
HWY_INLINE float maximum(const T* values, int64_t count) {
  Vector most = splat(-infinity);
  for_each_vector(count, [&](int64_t i, auto extent) XLAUNCH_INLINE {
    most = hn::Max(most, within(extent, load(values + i, extent), most));
  });
  return hn::ReduceMax(floats, most);
}

// e^x within 3 ulp for x up to 88, and 0 below -87. Unlike Highway's Exp, it keeps a NaN.
HWY_INLINE Vector exponential(Vector x) {
  // e^x = 2^n e^r. Adding 1.5 * 2^23 rounds n into the low bits, and 127 is the exponent's bias.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector biased = hn::MulAdd(x, splat(0x1.715476p0F), rounder);
  const Vector n = biased - rounder;
  // ln 2 in two parts, the first so short that its product is exact.
  const Vector r =
      hn::NegMulAdd(n, splat(0x1.7f7d1cp-20F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
  Vector series = hn::MulAdd(r, splat(1.0F / 720), splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  const Vector power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(words, biased)));
  return hn::IfThenZeroElse(x < splat(-87), series * power);
}

}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
