#include <bit>
#include <cmath>

#include "runtime/job/model/families/families.h"
#include "runtime/job/model/families/parts.h"

namespace xlaunch {

namespace {

// Falcon rounds its slopes to bf16, and scales them as it does the scores.
void use_alibi(ModelConfig& model) {
  for (const float slope : alibi_slopes(model.heads)) {
    const auto rounded =
        std::bit_cast<float>((std::bit_cast<uint32_t>(slope) + 0x8000) >> 16 << 16);
    model.alibi_slopes.push_back(rounded / std::sqrt(static_cast<float>(model.head_dim)));
  }
}

}  // namespace

void read_falcon(const ConfigSection& config, ModelConfig& model) {
  read_gpt_form(config, model, {.hidden_size = config.spelling({"n_embed", "hidden_size"})});
  model.intermediate_size = config.size("ffn_hidden_size", 1 << 20, model.intermediate_size);
  model.mlp = read_gelu(config, "activation", "gelu");
  model.qkv_bias = model.attention_output_bias = model.mlp_bias = config.flag("bias");
  model.attention_dropout = config.dropout("attention_dropout");
  model.mlp_output_dropout = config.dropout("hidden_dropout");
  model.names = megatron_names();

  const bool is_40b_kind = config.flag("new_decoder_architecture");
  if (is_40b_kind) {
    read_kv_heads(config, model, "num_kv_heads");
  } else if (config.flag("multi_query", true)) {
    model.kv_heads = 1;
  }
  model.interleaved_qkv = model.kv_heads > 1;

  if (config.flag("parallel_attn", true)) {
    model.wiring = Wiring::parallel;
    model.names.mlp_norm = "";
    const int64_t most_norms = is_40b_kind ? 2 : 1;
    if (config.size("num_ln_in_parallel_attn", most_norms, most_norms) == 2) {
      model.names.attention_norm = "ln_attn";
      model.names.mlp_norm = "ln_mlp";
    }
  } else if (is_40b_kind) {
    config.reject("parallel_attn", "new_decoder_architecture needs it to be true");
  } else {
    model.attention_output_dropout = model.attention_dropout;
  }

  model.max_positions = config.size("max_position_embeddings", 1 << 30, 2048);
  if (config.flag("alibi")) {
    use_alibi(model);
  } else {
    read_rope(config, model);
  }
}

}  // namespace xlaunch
