#pragma once

// What several families read alike.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/model/config_section.h"
#include "runtime/job/model/decoder_layers.h"
#include "runtime/job/model/model_config.h"

namespace xlaunch {

// Layers of one size, which a family adjusts before it adds them to the model.
struct Layers {
  int64_t count = 0;
  SequentialLayerShape each;
  // Each layer's attention window. Empty if no layer has one.
  std::vector<int64_t> windows;
  // Whether the scores of layer i are divided by i + 1.
  bool scores_shrink_with_depth = false;
};

// Adds them as blocks, and sets the model's signature.
void add_layers(ModelConfig& model, const Layers& layers);

// For ModelConfig::signature. The short one leaves out what Llama has no choice of.
std::string short_signature(const Layers& layers);
std::string full_signature(const Layers& layers, bool are_parallel = false);

// The defaults in which the families of Llama's form differ. Empty ones follow from the heads.
struct LlamaDefaults {
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
  int64_t max_positions = 2048;
};

// RMSNorm, RoPE and SwiGLU, without biases.
Layers read_llama_form(const ConfigSection& config, ModelConfig& model,
                       const LlamaDefaults& defaults = {});

// The keys of the three sizes that every decoder has.
struct SizeKeys {
  const char* hidden_size = "hidden_size";
  const char* layers = "num_hidden_layers";
  const char* heads = "num_attention_heads";
};

// LayerNorm, a GELU MLP four times as wide as the model, heads that share out the model's width,
// biases everywhere, and a head that is tied by default. The names are BLOOM's and Falcon's.
Layers read_gpt_form(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys);

// Refuses a count that does not divide the heads. A null gives each head its own.
int64_t read_kv_heads(const ConfigSection& config, const char* key, int64_t heads,
                      std::optional<int64_t> fallback = {});

MlpKind read_gelu(const ConfigSection& config, const char* key, const char* fallback);

// Gives sliding_window to the layers that layer_types says, or else to those from `first_layer` on.
void read_windows(const ConfigSection& config, Layers& layers, int64_t first_layer);

// Needs the model's max_positions and the attention's head_dim.
void read_rope(const ConfigSection& config, ModelConfig& model, AttentionShape& attention);

std::vector<float> alibi_slopes(int64_t heads);

}  // namespace xlaunch
