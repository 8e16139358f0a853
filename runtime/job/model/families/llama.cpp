#include "runtime/job/model/families/forms.h"

namespace xlaunch {
namespace {

void read_llama(const ConfigSection& config, ModelConfig& model) {
  Layers layers = read_llama_form(config, model);
  SequentialLayerShape& layer = layers.each;
  layer.attention.qkv.has_bias = layer.attention.output.has_bias = config.flag("attention_bias");
  layer.mlp.up.has_bias = layer.mlp.down.has_bias = config.flag("mlp_bias");
  add_layers(model, layers);
  model.signature = short_signature(layers);
}

const ModelFamily llama("llama", read_llama);

}  // namespace
}  // namespace xlaunch
