#include "runtime/job/model/families/forms.h"

namespace xlaunch {
namespace {

Layers read_qwen_form(const ConfigSection& config, ModelConfig& model,
                      std::optional<int64_t> head_dim) {
  Layers layers = read_llama_form(config, model,
                                  {.kv_heads = 32, .head_dim = head_dim, .max_positions = 32768});
  if (config.flag("use_sliding_window")) {
    read_windows(config, layers, config.integer("max_window_layers", 0, 1 << 12, 28));
  }
  return layers;
}

void read_qwen2(const ConfigSection& config, ModelConfig& model) {
  Layers layers = read_qwen_form(config, model, std::nullopt);
  layers.each.attention.qkv.has_bias = true;
  add_layers(model, layers);
}

void read_qwen3(const ConfigSection& config, ModelConfig& model) {
  Layers layers = read_qwen_form(config, model, 128);
  AttentionShape& attention = layers.each.attention;
  attention.qkv.has_bias = attention.output.has_bias = config.flag("attention_bias");
  attention.head_norms = {"self_attn.q_norm", "self_attn.k_norm", model.final_norm.epsilon};
  add_layers(model, layers);
}

const ModelFamily qwen2("qwen2", read_qwen2);
const ModelFamily qwen3("qwen3", read_qwen3);

}  // namespace
}  // namespace xlaunch
