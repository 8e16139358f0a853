#include "runtime/job/model/families/forms.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace xlaunch {

namespace {

Layers read_sizes(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys) {
  model.hidden_size = config.size(keys.hidden_size, 1 << 18);
  return {.count = config.size(keys.layers, 1 << 12),
          .each = {.attention = {.heads = config.size(keys.heads, 1 << 12)}}};
}

}  // namespace

void add_layers(ModelConfig& model, const Layers& layers) {
  for (int64_t index = 0; index < layers.count; ++index) {
    SequentialLayerShape layer = layers.each;
    if (!layers.windows.empty()) layer.attention.window = layers.windows[index];
    if (layers.scores_shrink_with_depth) layer.attention.score_gain /= index + 1;
    model.add_block(layer);
  }
  model.signature = full_signature(layers);
}

std::string short_signature(const Layers& layers) {
  const AttentionShape& attention = layers.each.attention;
  return fmt::format("{} {} {:.3e} {::.3e}", attention.heads, attention.kv_heads,
                     layers.each.attention_norm.epsilon, attention.rope_frequencies);
}

std::string full_signature(const Layers& layers, bool are_parallel) {
  const SequentialLayerShape& layer = layers.each;
  const int wiring = are_parallel ? 2 : static_cast<int>(layer.adds_to_normed);
  return fmt::format("{}{} {::.3e} {:.3e} {} {} {}", short_signature(layers), layers.windows,
                     layer.attention.alibi_slopes, layer.attention.score_gain,
                     layers.scores_shrink_with_depth, fmt::underlying(layer.mlp.kind), wiring);
}

Layers read_llama_form(const ConfigSection& config, ModelConfig& model,
                       const LlamaDefaults& defaults) {
  const std::string activation = config.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.reject("hidden_act", "only silu is implemented");
  }
  Layers layers = read_sizes(config, model, {});
  model.max_positions = config.size("max_position_embeddings", 1 << 30, defaults.max_positions);
  model.tied_head = config.flag("tie_word_embeddings");
  if (config.has("pad_token_id")) {
    // Early Llama configs say -1, which PyTorch counts from the end.
    const int64_t id = config.integer("pad_token_id", -model.vocab_size, model.vocab_size - 1);
    model.pad_token_id = (id + model.vocab_size) % model.vocab_size;
  }

  const auto epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  layers.each.attention_norm = {"input_layernorm", NormKind::rms, epsilon};
  layers.each.mlp_norm = {"post_attention_layernorm", NormKind::rms, epsilon};
  model.final_norm = {"model.norm", NormKind::rms, epsilon};

  const int64_t heads = layers.each.attention.heads;
  layers.each.attention = {
      .heads = heads,
      .kv_heads = read_kv_heads(config, "num_key_value_heads", heads, defaults.kv_heads),
      .head_dim =
          config.size("head_dim", 1 << 12, defaults.head_dim.value_or(model.hidden_size / heads)),
      .qkv = {"self_attn.qkv_proj", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
      .output = {"self_attn.o_proj"},
      .dropout = config.dropout("attention_dropout")};
  layers.each.mlp = {.width = config.size("intermediate_size", 1 << 20),
                     .up = {"mlp.gate_up_proj", {"mlp.gate_proj", "mlp.up_proj"}},
                     .down = {"mlp.down_proj"}};
  read_rope(config, model, layers.each.attention);
  return layers;
}

Layers read_gpt_form(const ConfigSection& config, ModelConfig& model, const SizeKeys& keys) {
  Layers layers = read_sizes(config, model, keys);
  const int64_t heads = layers.each.attention.heads;
  if (model.hidden_size % heads != 0) {
    config.reject(keys.heads, fmt::format("it must divide the width of {}", model.hidden_size));
  }
  model.tied_head = config.flag("tie_word_embeddings", true);
  model.names = {.prefix = "transformer.",
                 .embedding = "transformer.word_embeddings",
                 .layers = "transformer.h",
                 .adapter_targets = {"query_key_value"}};

  const auto epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5));
  layers.each.attention_norm = {"input_layernorm", NormKind::layer, epsilon};
  layers.each.mlp_norm = {"post_attention_layernorm", NormKind::layer, epsilon};
  model.final_norm = {"transformer.ln_f", NormKind::layer, epsilon};

  layers.each.attention = {.heads = heads,
                           .kv_heads = heads,
                           .head_dim = model.hidden_size / heads,
                           .qkv = {.name = "self_attention.query_key_value", .has_bias = true},
                           .output = {.name = "self_attention.dense", .has_bias = true}};
  layers.each.mlp = {.width = 4 * model.hidden_size,
                     .kind = MlpKind::gelu_tanh,
                     .up = {.name = "mlp.dense_h_to_4h", .has_bias = true},
                     .down = {.name = "mlp.dense_4h_to_h", .has_bias = true}};
  return layers;
}

int64_t read_kv_heads(const ConfigSection& config, const char* key, int64_t heads,
                      std::optional<int64_t> fallback) {
  const int64_t kv_heads =
      config.size(key, 1 << 12, config.is_null(key) ? heads : fallback.value_or(heads));
  if (heads % kv_heads != 0) {
    config.reject(key, fmt::format("it must divide the {} attention heads", heads));
  }
  return kv_heads;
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

void read_windows(const ConfigSection& config, Layers& layers, int64_t first_layer) {
  const int64_t window =
      config.is_null("sliding_window") ? 0 : config.size("sliding_window", 1 << 30, 4096);
  const std::vector<std::string> types = config.words("layer_types");
  const auto is_known = [](const std::string& type) {
    return type == "full_attention" || type == "sliding_attention";
  };
  if (config.has("layer_types") &&
      (std::ssize(types) != layers.count || !std::ranges::all_of(types, is_known))) {
    config.reject("layer_types",
                  fmt::format("it must say full_attention or sliding_attention for each of the {} "
                              "layers",
                              layers.count));
  }
  for (int64_t layer = 0; window > 0 && layer < layers.count; ++layer) {
    const bool slides = types.empty() ? layer >= first_layer : types[layer] == "sliding_attention";
    layers.windows.push_back(slides ? window : 0);
  }
}

}  // namespace xlaunch
