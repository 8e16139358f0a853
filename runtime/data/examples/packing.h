#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/examples/examples.h"
#include "runtime/data/examples/examples_writer.h"

namespace xlaunch {

// Divides a document into examples of at most `max_length` tokens. No token is lost.
std::vector<Example> split_document(Example whole, int64_t max_length);

// Cuts one row's examples to `max_length` tokens, and counts the loss in their origins. The first
// keeps its place even if it has nothing left to learn.
std::vector<Example> cut_examples(std::vector<Example> examples, int64_t max_length);

// Raise it with any change that gives the same examples other packs.
inline constexpr int64_t packing_version = 1;

// Joins whole examples, none longer than `capacity`, into rows of at most that many tokens.
void pack_examples(const Examples& examples, int64_t capacity, ExamplesWriter& writer,
                   bool keeps_order = false);

}  // namespace xlaunch
