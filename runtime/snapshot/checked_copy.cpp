#include "runtime/snapshot/checked_copy.h"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace xlaunch {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Small enough that the stores of one block drain while the next is checked.
constexpr size_t block_bytes = 1024;

// Adding the exponent's lowest bit to it carries into the sign exactly if it is all ones.
template <class Word>
bool lack_full_exponents(std::span<const std::byte> values) {
  constexpr Word lowest = Word{1} << (8 * sizeof(Word) - 9);
  constexpr Word exponent = 0xff * lowest;
  Word carries = 0;
  const std::byte* data = values.data();
  const size_t count = values.size() / sizeof(Word);
#pragma omp simd reduction(| : carries)
  for (size_t i = 0; i < count; ++i) {
    Word word = 0;
    std::memcpy(&word, data + i * sizeof word, sizeof word);
    carries |= static_cast<Word>((word & exponent) + lowest);
  }
  return carries <= exponent;
}

void stream(std::byte* target, std::span<const std::byte> values) {
  const hn::Full128<uint8_t> tag;
  const size_t step = hn::Lanes(tag);
  auto* to = reinterpret_cast<uint8_t*>(target);
  const auto* from = reinterpret_cast<const uint8_t*>(values.data());
  size_t at = std::min(-reinterpret_cast<uintptr_t>(to) % step, values.size());
  std::copy_n(from, at, to);
  for (; at + step <= values.size(); at += step) {
    hn::Stream(hn::LoadU(tag, from + at), tag, to + at);
  }
  std::copy(from + at, from + values.size(), to + at);
}

}  // namespace

bool are_finite(std::span<const std::byte> values, size_t width) {
  if (width == 1) return true;
  return width == 4 ? lack_full_exponents<uint32_t>(values) : lack_full_exponents<uint16_t>(values);
}

bool copy_if_finite(std::byte* target, std::span<const std::byte> values, size_t width) {
  bool is_finite = true;
  for (size_t checked = 0, copied = 0; is_finite && checked < values.size();) {
    const auto block = values.subspan(checked, std::min(block_bytes, values.size() - checked));
    checked += block.size();
    // A line of the target that two calls shared would go through the cache.
    const size_t end = checked == values.size()
                           ? checked
                           : checked - reinterpret_cast<uintptr_t>(target + checked) % 64;
    stream(target + copied, values.subspan(copied, end - copied));
    copied = end;
    is_finite = are_finite(block, width);
  }
  hwy::FlushStream();
  return is_finite;
}

}  // namespace xlaunch
