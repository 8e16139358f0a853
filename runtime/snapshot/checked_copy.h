#pragma once

#include <cstddef>
#include <span>

namespace xlaunch {

// `width` is 4 for fp32, 2 for bf16, and 1 for codes, which are always finite.
bool are_finite(std::span<const std::byte> values, size_t width);

// Copies past the cache, and returns are_finite() of what it has copied.
bool copy_if_finite(std::byte* target, std::span<const std::byte> values, size_t width);

}  // namespace xlaunch
