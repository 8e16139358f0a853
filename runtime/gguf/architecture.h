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
  // It has transformers' name for that norm, where others call it ffn_norm.
  bool has_post_attention_norm = false;
};

// Refuses a family that has none.
const Architecture& architecture_of(const ModelConfig& config);

// A tensor of the file.
struct Tensor {
  std::string name;
  Shape shape;
  // The model's tensor whose elements it has.
  std::string source;
  // A piece is a run of elements that stay together. This gives the source's piece for each of its
  // own, unless that is the same.
  std::function<int64_t(int64_t piece)> source_piece;
  // 0 for a row. A vector counts as a column.
  int64_t piece_length = 0;
  // What it holds for an element x of the source.
  enum class Form { same, plus_one, minus_exp };
  Form form = Form::same;
  // Its elements, if it has no source.
  std::vector<float> values;

  int64_t columns() const { return shape.size() > 1 ? shape.back() : 1; }
  int64_t rows() const { return element_count(shape) / columns(); }
  int64_t piece_elements() const { return piece_length > 0 ? piece_length : columns(); }
  int64_t source_of(int64_t piece) const { return source_piece ? source_piece(piece) : piece; }
};

// The model's weights, as the architecture names and orders them.
std::vector<Tensor> map_tensors(const ModelFiles& model);

// Adds the sizes and constants, and returns the tensors that hold some of those.
std::vector<Tensor> describe_model(const ModelFiles& model, Header& header);

// Adds the vocabulary, the special tokens and the chat templates.
void describe_tokenizer(const ModelFiles& model, const std::vector<int32_t>& stops, Header& header);

}  // namespace xlaunch::gguf
