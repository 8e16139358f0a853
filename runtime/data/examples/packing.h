#pragma once

#include <cstdint>

#include "runtime/data/examples/examples.h"
#include "runtime/data/examples/examples_writer.h"

namespace xlaunch {

// Raise it with any change that gives the same examples other packs.
inline constexpr int64_t packing_version = 1;

// Joins whole examples, none longer than `capacity`, into rows of at most that many tokens.
void pack_examples(const Examples& examples, int64_t capacity, ExamplesWriter& writer);

}  // namespace xlaunch
