#include <cmath>

#include "runtime/job/model/families/forms.h"

namespace xlaunch {
namespace {

void read_gpt2(const ConfigSection& config, ModelConfig& model) {
  if (config.flag("add_cross_attention")) {
    config.reject("add_cross_attention", "only decoders without an encoder are implemented");
  }
  Layers layers = read_gpt_form(config, model,
                                {config.spelling({"hidden_size", "n_embd"}),
                                 config.spelling({"num_hidden_layers", "n_layer"}),
                                 config.spelling({"num_attention_heads", "n_head"})});
  model.max_positions =
      config.size(config.spelling({"max_position_embeddings", "n_positions"}), 1 << 20, 1024);
  model.positions_are_limited = true;
  model.embedding_dropout = config.dropout("embd_pdrop", 0.1);
  model.names.embedding = "transformer.wte";
  model.names.position_embedding = "transformer.wpe";
  model.names.adapter_targets = {"c_attn"};
  model.transposed_weights = true;

  SequentialLayerShape& layer = layers.each;
  layer.attention_norm.name = "ln_1";
  layer.attention.qkv.name = "attn.c_attn";
  layer.attention.output.name = "attn.c_proj";
  layer.mlp_norm.name = "ln_2";
  layer.mlp.up.name = "mlp.c_fc";
  layer.mlp.down.name = "mlp.c_proj";

  layer.mlp.width = config.size("n_inner", 1 << 20, layer.mlp.width);
  layer.mlp.kind = read_gelu(config, "activation_function", "gelu_new");
  if (!config.flag("scale_attn_weights", true)) {
    layer.attention.score_gain = std::sqrt(layer.attention.head_dim);
  }
  layers.scores_shrink_with_depth = config.flag("scale_attn_by_inverse_layer_idx");
  layer.attention.dropout = config.dropout("attn_pdrop", 0.1);
  layer.attention_dropout = layer.mlp_dropout = config.dropout("resid_pdrop", 0.1);
  add_layers(model, layers);
}

const ModelFamily gpt2("gpt2", read_gpt2);

}  // namespace
}  // namespace xlaunch
