#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch {

// What training needs from a model's config.json, of transformers v4 or v5.
struct ModelConfig {
  std::string model_type;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t max_positions = 0;
  float norm_epsilon = 0;
  float attention_dropout = 0;
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  // Its embedding row gets no gradient from lookups.
  std::optional<int64_t> pad_token_id;
  // Radians per position for each rotated pair, with any scaling applied.
  std::vector<float> rope_frequencies;
};

// Refuses an architecture or a value that is not implemented, by name.
ModelConfig read_model_config(const std::filesystem::path& config_json);

}  // namespace xlaunch
