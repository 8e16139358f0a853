#include "runtime/job/model/families/forms.h"

namespace xlaunch {
namespace {

void read_bloom(const ConfigSection& config, ModelConfig& model) {
  if (config.flag("slow_but_exact") && config.number("pretraining_tp", 1) > 1) {
    config.reject("slow_but_exact", "that mode drops two biases of each layer, so set it to false");
  }
  Layers layers = read_gpt_form(config, model,
                                {config.spelling({"n_embed", "hidden_size"}),
                                 config.spelling({"num_hidden_layers", "n_layer"}),
                                 config.spelling({"num_attention_heads", "n_head"})});
  model.max_positions = config.size("seq_length", 1 << 30, 2048);
  model.embedding_norm = {"transformer.word_embeddings_layernorm", NormKind::layer,
                          model.final_norm.epsilon};

  SequentialLayerShape& layer = layers.each;
  layer.attention.interleaved = true;
  layer.attention.alibi_slopes = alibi_slopes(layer.attention.heads);
  layer.attention.dropout = config.dropout("attention_dropout");
  layer.attention_dropout = layer.mlp_dropout = config.dropout("hidden_dropout");
  layer.adds_to_normed = config.flag("apply_residual_connection_post_layernorm");
  add_layers(model, layers);
}

const ModelFamily bloom("bloom", read_bloom);

}  // namespace
}  // namespace xlaunch
