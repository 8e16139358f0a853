#pragma once

#include <cstdint>
#include <span>

namespace xlaunch::gguf {

// The numbers are the format's.
enum class ElementType : uint32_t { f32 = 0, f16 = 1, q8_0 = 8, bf16 = 30 };

// In q8_0, so many neighbours share a scale. They must lie in one row.
inline constexpr int64_t block_elements = 32;

int64_t bytes_of(int64_t elements, ElementType type);

// False if a value is not finite in that type.
bool encode(std::span<const float> values, ElementType type, char* bytes);
void decode(const char* bytes, ElementType type, std::span<float> values);

}  // namespace xlaunch::gguf
