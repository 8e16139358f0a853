#pragma once

#include <filesystem>

#include "runtime/data/examples/examples.h"

namespace xlaunch {

// The first examples as text with the learnt tokens marked, a histogram of lengths, and counts.
// Without a tokenizer in `model_folder` it shows ids.
void print_preview(const Examples& examples, const std::filesystem::path& model_folder);

// A line for each example, with `input_ids` and `labels`.
void print_examples_as_json(const Examples& examples);

}  // namespace xlaunch
