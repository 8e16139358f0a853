#include "runtime/job/model/families/parts.h"

#include <fmt/format.h>

#include <algorithm>

namespace xlaunch {

void read_sizes(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys) {
  model.hidden_size = config.size(keys.hidden_size, 1 << 18);
  model.layers = config.size(keys.layers, 1 << 12);
  model.heads = config.size(keys.heads, 1 << 12);
}

void read_kv_heads(const ConfigSection& config, ModelConfig& model, const char* key,
                   std::optional<int64_t> fallback) {
  model.kv_heads =
      config.size(key, 1 << 12, config.is_null(key) ? model.heads : fallback.value_or(model.heads));
  if (model.heads % model.kv_heads != 0) {
    config.reject(key, fmt::format("it must divide the {} attention heads", model.heads));
  }
}

void read_llama_form(const ConfigSection& config, ModelConfig& model,
                     const LlamaDefaults& defaults) {
  const std::string activation = config.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.reject("hidden_act", "only silu is implemented");
  }
  read_sizes(config, model);
  read_kv_heads(config, model, "num_key_value_heads", defaults.kv_heads);
  model.intermediate_size = config.size("intermediate_size", 1 << 20);
  model.head_dim =
      config.size("head_dim", 1 << 12, defaults.head_dim.value_or(model.hidden_size / model.heads));
  model.max_positions = config.size("max_position_embeddings", 1 << 30, defaults.max_positions);
  model.norm_epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  model.attention_dropout = config.dropout("attention_dropout");
  model.tied_head = config.flag("tie_word_embeddings");
  if (config.has("pad_token_id")) {
    // Early Llama configs say -1, which PyTorch counts from the end.
    const int64_t id = config.integer("pad_token_id", -model.vocab_size, model.vocab_size - 1);
    model.pad_token_id = (id + model.vocab_size) % model.vocab_size;
  }
  read_rope(config, model);
}

void read_gpt_form(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys) {
  read_sizes(config, model, keys);
  if (model.hidden_size % model.heads != 0) {
    config.reject(keys.heads, fmt::format("it must divide the width of {}", model.hidden_size));
  }
  model.kv_heads = model.heads;
  model.head_dim = model.hidden_size / model.heads;
  model.intermediate_size = 4 * model.hidden_size;
  model.norm = NormKind::layer;
  model.norm_epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5));
  model.mlp = MlpKind::gelu_tanh;
  model.qkv_bias = model.attention_output_bias = model.mlp_bias = true;
  model.tied_head = config.flag("tie_word_embeddings", true);
}

DecoderNames megatron_names() {
  return {.prefix = "transformer.",
          .embedding = "transformer.word_embeddings",
          .layers = "transformer.h",
          .final_norm = "transformer.ln_f",
          .qkv = {"self_attention.query_key_value"},
          .attention_output = {"self_attention.dense"},
          .up = {"mlp.dense_h_to_4h"},
          .down = {"mlp.dense_4h_to_h"},
          .adapter_targets = {"query_key_value"}};
}

MlpKind read_gelu(const ConfigSection& config, const char* key, const char* fallback) {
  const std::string name = config.word(key, fallback);
  if (name == "gelu") return MlpKind::gelu_erf;
  if (name != "gelu_new" && name != "gelu_fast" && name != "gelu_pytorch_tanh") {
    config.reject(
        key, "the activations implemented are gelu, gelu_new, gelu_fast and gelu_pytorch_tanh");
  }
  return MlpKind::gelu_tanh;
}

void read_windows(const ConfigSection& config, ModelConfig& model, int64_t first_layer) {
  const int64_t window =
      config.is_null("sliding_window") ? 0 : config.size("sliding_window", 1 << 30, 4096);
  const std::vector<std::string> types = config.words("layer_types");
  const auto is_known = [](const std::string& type) {
    return type == "full_attention" || type == "sliding_attention";
  };
  if (config.has("layer_types") &&
      (std::ssize(types) != model.layers || !std::ranges::all_of(types, is_known))) {
    config.reject("layer_types",
                  fmt::format("it must say full_attention or sliding_attention for each of the {} "
                              "layers",
                              model.layers));
  }
  for (int64_t layer = 0; window > 0 && layer < model.layers; ++layer) {
    const bool slides = types.empty() ? layer >= first_layer : types[layer] == "sliding_attention";
    model.windows.push_back(slides ? window : 0);
  }
}

}  // namespace xlaunch
