#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/gguf/header.h"
#include "runtime/job/model/model_files.h"

namespace xlaunch::gguf {

// One of llama.cpp's architectures, which may serve several families.
struct Architecture {
  std::string_view name;
  // The families' model_type, between spaces.
  std::string_view families;
  // RoPE turns neighbouring elements there, where transformers pairs the two halves of a head.
  bool pairs_neighbours = false;
  // If not 0, its last layer in so many sees all tokens, and the others only a window.
  int64_t window_period = 0;
  // Its layers have a norm after each branch.
  bool has_sandwich = false;
};

// Refuses a family that has none.
const Architecture& architecture_of(const ModelConfig& config);

// A tensor of the file.
struct Tensor {
  std::string name;
  Shape shape;
  // The model's tensor whose rows it has. A vector counts as a column.
  std::string source;
  // The source's row for each of its own, unless that is the same.
  std::function<int64_t(int64_t row)> source_row;
  // Added to each element.
  float shift = 0;
  // Its elements, if it has no source.
  std::vector<float> values;

  int64_t columns() const { return shape.size() > 1 ? shape.back() : 1; }
  int64_t rows() const { return element_count(shape) / columns(); }
};

// The model's weights, as the architecture names and orders them.
std::vector<Tensor> map_tensors(const ModelFiles& model);

// Adds the sizes and constants, and returns the tensors that hold some of those.
std::vector<Tensor> describe_model(const ModelFiles& model, Header& header);

// Adds the vocabulary, the special tokens and the chat templates.
void describe_tokenizer(const ModelFiles& model, const std::vector<int32_t>& stops, Header& header);

// Of a block in a family that has an architecture.
const AttentionShape& attention_of(const BlockShape& block);

}  // namespace xlaunch::gguf
