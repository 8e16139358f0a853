#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/examples/example.h"

namespace xlaunch {

// Divides a document into examples of at most `max_length` tokens. No token is lost.
std::vector<Example> split_document(Example whole, int64_t max_length);

// Cuts one row's examples to `max_length` tokens, and counts the loss in their origins. The first
// keeps its place even if it has nothing left to learn.
std::vector<Example> cut_examples(std::vector<Example> examples, int64_t max_length);

}  // namespace xlaunch
