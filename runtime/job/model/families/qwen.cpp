#include "runtime/job/model/families/families.h"
#include "runtime/job/model/families/parts.h"

namespace xlaunch {

namespace {

void read_qwen_windows(const ConfigSection& config, ModelConfig& model) {
  if (config.flag("use_sliding_window")) {
    read_windows(config, model, config.integer("max_window_layers", 0, 1 << 12, 28));
  }
}

}  // namespace

void read_qwen2(const ConfigSection& config, ModelConfig& model) {
  read_llama_form(config, model, {.kv_heads = 32, .max_positions = 32768});
  read_qwen_windows(config, model);
  model.qkv_bias = true;
}

void read_qwen3(const ConfigSection& config, ModelConfig& model) {
  read_llama_form(config, model, {.kv_heads = 32, .head_dim = 128, .max_positions = 32768});
  read_qwen_windows(config, model);
  model.qkv_bias = model.attention_output_bias = config.flag("attention_bias");
  model.names.query_norm = "self_attn.q_norm";
  model.names.key_norm = "self_attn.k_norm";
}

}  // namespace xlaunch
