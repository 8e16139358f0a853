#include "runtime/job/model/families/families.h"
#include "runtime/job/model/families/parts.h"

namespace xlaunch {

void read_bloom(const ConfigSection& config, ModelConfig& model) {
  if (config.flag("slow_but_exact") && config.number("pretraining_tp", 1) > 1) {
    config.reject("slow_but_exact", "that mode drops two biases of each layer, so set it to false");
  }
  read_gpt_form(config, model,
                {config.spelling({"n_embed", "hidden_size"}),
                 config.spelling({"num_hidden_layers", "n_layer"}),
                 config.spelling({"num_attention_heads", "n_head"})});
  model.max_positions = config.size("seq_length", 1 << 30, 2048);
  model.alibi_slopes = alibi_slopes(model.heads);
  if (config.flag("apply_residual_connection_post_layernorm")) {
    model.wiring = Wiring::normed_residual;
  }
  model.attention_dropout = config.dropout("attention_dropout");
  model.attention_output_dropout = model.mlp_output_dropout = config.dropout("hidden_dropout");

  model.names = megatron_names();
  model.names.embedding_norm = "transformer.word_embeddings_layernorm";
  model.interleaved_qkv = true;
}

}  // namespace xlaunch
