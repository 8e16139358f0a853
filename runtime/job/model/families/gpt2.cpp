#include <cmath>

#include "runtime/job/model/families/families.h"
#include "runtime/job/model/families/parts.h"

namespace xlaunch {

void read_gpt2(const ConfigSection& config, ModelConfig& model) {
  if (config.flag("add_cross_attention")) {
    config.reject("add_cross_attention", "only decoders without an encoder are implemented");
  }
  read_gpt_form(config, model,
                {config.spelling({"hidden_size", "n_embd"}),
                 config.spelling({"num_hidden_layers", "n_layer"}),
                 config.spelling({"num_attention_heads", "n_head"})});
  model.intermediate_size = config.size("n_inner", 1 << 20, model.intermediate_size);
  model.mlp = read_gelu(config, "activation_function", "gelu_new");
  model.max_positions =
      config.size(config.spelling({"max_position_embeddings", "n_positions"}), 1 << 20, 1024);
  model.positions_are_limited = true;
  if (!config.flag("scale_attn_weights", true)) model.score_gain = std::sqrt(model.head_dim);
  model.scores_shrink_with_depth = config.flag("scale_attn_by_inverse_layer_idx");
  model.embedding_dropout = config.dropout("embd_pdrop", 0.1);
  model.attention_dropout = config.dropout("attn_pdrop", 0.1);
  model.attention_output_dropout = model.mlp_output_dropout = config.dropout("resid_pdrop", 0.1);

  model.names = {.prefix = "transformer.",
                 .embedding = "transformer.wte",
                 .position_embedding = "transformer.wpe",
                 .layers = "transformer.h",
                 .final_norm = "transformer.ln_f",
                 .attention_norm = "ln_1",
                 .qkv = {"attn.c_attn"},
                 .attention_output = {"attn.c_proj"},
                 .mlp_norm = "ln_2",
                 .up = {"mlp.c_fc"},
                 .down = {"mlp.c_proj"},
                 .adapter_targets = {"c_attn"}};
  model.transposed_weights = true;
}

}  // namespace xlaunch
