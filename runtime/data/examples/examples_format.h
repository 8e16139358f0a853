#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "runtime/data/examples/examples.h"

namespace xlaunch {

static_assert(std::endian::native == std::endian::little);

// A file of examples holds this header, then each example's ids followed by its labels, then an
// ExampleEntry for each example.
struct ExamplesHeader {
  static constexpr std::array<char, 8> expected_magic{'X', 'L', 'E', 'X', 'M', 'P', 'L', 'S'};
  static constexpr int64_t current_version = 2;

  std::array<char, 8> magic = expected_magic;
  int64_t version = current_version;
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t longest = 0;
  ExampleCounts counts;
  std::array<char, 32> fingerprint{};
};

struct ExampleEntry {
  int64_t tokens_before = 0;
  int64_t length = 0;
  Origin origin;
};

inline constexpr int64_t stored_bytes_per_token = 2 * sizeof(int32_t);

}  // namespace xlaunch
