#pragma once

// What several families read alike.

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/job/model/families/config_section.h"
#include "runtime/job/model/model_config.h"

namespace xlaunch {

// The keys of the three sizes that every decoder has.
struct SizeKeys {
  const char* hidden_size = "hidden_size";
  const char* layers = "num_hidden_layers";
  const char* heads = "num_attention_heads";
};

void read_sizes(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys = {});

// Sets kv_heads, which must divide the heads. A null gives each head its own.
void read_kv_heads(const ConfigSection& config, ModelConfig& model, const char* key,
                   std::optional<int64_t> fallback = {});

// The defaults in which the families of Llama's form differ. Empty ones follow from the heads.
struct LlamaDefaults {
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
  int64_t max_positions = 2048;
};

// RMSNorm, RoPE and SwiGLU, without biases.
void read_llama_form(const ConfigSection& config, ModelConfig& model,
                     const LlamaDefaults& defaults = {});

// LayerNorm, a GELU MLP four times as wide as the model, heads that share out the model's width,
// biases everywhere, and a head that is tied by default.
void read_gpt_form(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys);

// The names that BLOOM and Falcon share.
DecoderNames megatron_names();

MlpKind read_gelu(const ConfigSection& config, const char* key, const char* fallback);

// Gives sliding_window to the layers that layer_types says, or else to those from `first_layer` on.
void read_windows(const ConfigSection& config, ModelConfig& model, int64_t first_layer);

// Needs head_dim and max_positions.
void read_rope(const ConfigSection& config, ModelConfig& model);

std::vector<float> alibi_slopes(int64_t heads);

}  // namespace xlaunch
