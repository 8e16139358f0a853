#include <bit>
#include <cmath>

#include "runtime/job/model/families/forms.h"

namespace xlaunch {
namespace {

// Falcon rounds its slopes to bf16, and scales them as it does the scores.
void use_alibi(AttentionShape& attention) {
  for (const float slope : alibi_slopes(attention.heads)) {
    const auto rounded =
        std::bit_cast<float>((std::bit_cast<uint32_t>(slope) + 0x8000) >> 16 << 16);
    attention.alibi_slopes.push_back(rounded / std::sqrt(static_cast<float>(attention.head_dim)));
  }
}

// Adds layers of the same parts, with attention and the MLP side by side.
void add_parallel_layers(ModelConfig& model, const Layers& layers, bool have_two_norms) {
  const SequentialLayerShape& parts = layers.each;
  ParallelLayerShape layer{parts.attention_norm, parts.attention, {}, parts.mlp, parts.mlp_dropout};
  if (have_two_norms) {
    layer.attention_norm.name = "ln_attn";
    layer.mlp_norm.emplace(parts.mlp_norm).name = "ln_mlp";
  }
  for (int64_t index = 0; index < layers.count; ++index) model.add_block(layer);
  model.signature = full_signature(layers, /*are_parallel=*/true);
}

void read_falcon(const ConfigSection& config, ModelConfig& model) {
  Layers layers =
      read_gpt_form(config, model, {.hidden_size = config.spelling({"n_embed", "hidden_size"})});
  AttentionShape& attention = layers.each.attention;
  MlpShape& mlp = layers.each.mlp;
  mlp.width = config.size("ffn_hidden_size", 1 << 20, mlp.width);
  mlp.kind = read_gelu(config, "activation", "gelu");
  for (LinearShape* linear : {&attention.qkv, &attention.output, &mlp.up, &mlp.down}) {
    linear->has_bias = config.flag("bias");
  }
  attention.dropout = layers.each.attention_dropout = config.dropout("attention_dropout");
  layers.each.mlp_dropout = config.dropout("hidden_dropout");

  const bool is_40b_kind = config.flag("new_decoder_architecture");
  if (is_40b_kind) {
    attention.kv_heads = read_kv_heads(config, "num_kv_heads", attention.heads);
  } else if (config.flag("multi_query", true)) {
    attention.kv_heads = 1;
  }
  attention.interleaved = attention.kv_heads > 1;

  model.max_positions = config.size("max_position_embeddings", 1 << 30, 2048);
  if (config.flag("alibi")) {
    use_alibi(attention);
  } else {
    read_rope(config, model, attention);
  }

  if (config.flag("parallel_attn", true)) {
    const int64_t most_norms = is_40b_kind ? 2 : 1;
    add_parallel_layers(model, layers,
                        config.size("num_ln_in_parallel_attn", most_norms, most_norms) == 2);
  } else if (is_40b_kind) {
    config.reject("parallel_attn", "new_decoder_architecture needs it to be true");
  } else {
    add_layers(model, layers);
  }
}

const ModelFamily falcon("falcon", read_falcon);

}  // namespace
}  // namespace xlaunch
