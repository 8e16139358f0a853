#include "runtime/gguf/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace xlaunch::gguf {
namespace {

using Half = _Float16;

constexpr int64_t block_bytes = sizeof(Half) + block_elements;

template <class T>
void put_element(char* bytes, size_t index, T value) {
  std::memcpy(bytes + index * sizeof(T), &value, sizeof(T));
}

template <class T>
T get_element(const char* bytes, size_t index) {
  T value{};
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

// To the nearest, and from a tie to the even one.
uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

void encode_block(std::span<const float> values, char* bytes) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const float scale = largest / 127;
  put_element(bytes, 0, static_cast<Half>(scale));
  // The inverse of a tiny scale may overflow, and such a scale is stored as 0 in any case.
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  for (size_t i = 0; i < values.size(); ++i) {
    put_element(bytes + sizeof(Half), i, static_cast<int8_t>(std::round(values[i] * inverse)));
  }
}

}  // namespace

int64_t bytes_of(int64_t elements, ElementType type) {
  if (type == ElementType::q8_0) return elements / block_elements * block_bytes;
  return elements * (type == ElementType::f32 ? 4 : 2);
}

bool encode(std::span<const float> values, ElementType type, char* bytes) {
  constexpr float largest_half = 65504;
  const float limit = type == ElementType::f16    ? largest_half
                      : type == ElementType::q8_0 ? 127 * largest_half
                                                  : 3e38F;
  if (!std::ranges::all_of(values, [&](float x) { return std::abs(x) <= limit; })) return false;
  for (size_t i = 0; i < values.size(); i += type == ElementType::q8_0 ? block_elements : 1) {
    switch (type) {
      case ElementType::f32: put_element(bytes, i, values[i]); break;
      case ElementType::f16: put_element(bytes, i, static_cast<Half>(values[i])); break;
      case ElementType::bf16: put_element(bytes, i, to_bf16(values[i])); break;
      case ElementType::q8_0:
        encode_block(values.subspan(i, block_elements), bytes + i / block_elements * block_bytes);
        break;
    }
  }
  return true;
}

void decode(const char* bytes, ElementType type, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    switch (type) {
      case ElementType::f32: values[i] = get_element<float>(bytes, i); break;
      case ElementType::f16: values[i] = get_element<Half>(bytes, i); break;
      case ElementType::bf16:
        values[i] = std::bit_cast<float>(uint32_t{get_element<uint16_t>(bytes, i)} << 16);
        break;
      case ElementType::q8_0: {
        const char* block = bytes + i / block_elements * block_bytes;
        values[i] =
            static_cast<float>(get_element<Half>(block, 0)) *
            static_cast<float>(get_element<int8_t>(block + sizeof(Half), i % block_elements));
        break;
      }
    }
  }
}

}  // namespace xlaunch::gguf
