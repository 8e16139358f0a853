// Which architecture of llama.cpp's a family is, and what that calls the family's tensors.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "env/base/error.h"
#include "env/base/words.h"
#include "runtime/gguf/architecture.h"
#include "runtime/gguf/layers.h"

namespace xlaunch::gguf {
namespace {

constexpr std::array<Architecture, 13> architectures{{
    {.name = "llama", .families = "llama mistral mixtral", .pairs_neighbours = true},
    {.name = "smollm3", .families = "smollm3", .pairs_neighbours = true},
    {.name = "qwen2", .families = "qwen2"},
    {.name = "qwen3", .families = "qwen3"},
    {.name = "qwen3moe", .families = "qwen3_moe"},
    {.name = "qwen35", .families = "qwen3_5 qwen3_5_text", .has_post_attention_norm = true},
    {.name = "qwen35moe",
     .families = "qwen3_5_moe qwen3_5_moe_text",
     .has_post_attention_norm = true},
    {.name = "phi3", .families = "phi3"},
    {.name = "gemma2", .families = "gemma2", .window_period = 2, .has_post_attention_norm = true},
    {.name = "gemma3",
     .families = "gemma3 gemma3_text",
     .window_period = 6,
     .has_post_attention_norm = true},
    {.name = "gemma4",
     .families = "gemma4 gemma4_text gemma4_unified gemma4_unified_text",
     .has_post_attention_norm = true},
    {.name = "gpt-oss", .families = "gpt_oss", .window_period = 2, .has_post_attention_norm = true},
    {.name = "olmo2", .families = "olmo3", .window_period = 4, .has_post_attention_norm = true},
}};

// By transformers' name within a layer.
std::string name_in_block(const std::string& name, const Architecture& architecture) {
  static const std::map<std::string, std::string> whole{
      {"self_attn.sinks", "attn_sinks.weight"},
      {"linear_attn.A_log", "ssm_a"},
      {"linear_attn.dt_bias", "ssm_dt.bias"},
      {"router.scale", "ffn_gate_inp.scale"},
      {"router.per_expert_scale", "ffn_down_exps.scale"},
      {"layer_scalar", "layer_output_scale.weight"}};
  static const std::map<std::string, std::string> modules{
      {"input_layernorm", "attn_norm"},
      {"post_attention_layernorm", "ffn_norm"},
      {"pre_feedforward_layernorm", "ffn_norm"},
      {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
      {"post_feedforward_layernorm", "post_ffw_norm"},
      {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
      {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
      {"per_layer_input_gate", "inp_gate"},
      {"per_layer_projection", "proj"},
      {"post_per_layer_input_norm", "post_norm"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.qkv_proj", "attn_qkv"},
      {"self_attn.o_proj", "attn_output"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"linear_attn.in_proj_qkv", "attn_qkv"},
      {"linear_attn.in_proj_z", "attn_gate"},
      {"linear_attn.in_proj_b", "ssm_beta"},
      {"linear_attn.in_proj_a", "ssm_alpha"},
      {"linear_attn.conv1d", "ssm_conv1d"},
      {"linear_attn.norm", "ssm_norm"},
      {"linear_attn.out_proj", "ssm_out"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.gate_up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"},
      {"mlp.gate", "ffn_gate_inp"},
      {"mlp.router", "ffn_gate_inp"},
      {"router.proj", "ffn_gate_inp"},
      {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
      {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
      {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
      {"mlp.shared_expert.down_proj", "ffn_down_shexp"}};
  if (whole.contains(name)) return whole.at(name);
  if (architecture.has_post_attention_norm && name == "post_attention_layernorm.weight") {
    return "post_attention_norm.weight";
  }
  const size_t dot = name.rfind('.');
  return modules.at(name.substr(0, dot)) + name.substr(dot);
}

// Each expert's gates lie above its values, or else alternate with them.
void add_experts(std::vector<Tensor>& tensors, const std::string& block, const TensorShape& source,
                 const ExpertsShape& experts) {
  const bool is_bias = source.name.ends_with("_bias");
  const auto name = [&](const char* part) {
    return fmt::format("{}ffn_{}_exps.{}", block, part, is_bias ? "bias" : "weight");
  };
  if (source.name.find(".down_proj") != std::string::npos) {
    tensors.push_back({name("down"), source.shape, source.name});
    return;
  }
  const int64_t width = experts.width;
  const bool alternate = experts.kind == ExpertKind::clamped;
  Shape shape = source.shape;
  shape[1] = width;
  for (const int64_t half : {0, 1}) {
    const auto source_row = [=](int64_t row) {
      return alternate ? 2 * row + half : row + (row / width + half) * width;
    };
    tensors.push_back(
        {name(half == 0 ? "gate" : "up"), shape, source.name, source_row, is_bias ? 1 : 0});
  }
}

// In transformers the value heads of one key head are neighbours. In llama.cpp they lie a whole
// round of key heads apart.
void order_value_heads(Tensor& tensor, std::string_view name, const DeltaRuleShape& rule) {
  if (name == "ssm_norm.weight") return;
  if (name == "ssm_a") tensor.form = Tensor::Form::minus_exp;
  if (name == "ssm_conv1d.weight") tensor.shape = {tensor.shape.front(), rule.taps};
  const auto source_head = [keys = rule.key_heads, each = rule.value_heads / rule.key_heads](
                               int64_t head) { return head % keys * each + head / keys; };
  const int64_t heads = rule.value_heads;
  if (name == "ssm_out.weight") {
    tensor.piece_length = rule.value_dim;
    tensor.source_piece = [=](int64_t piece) {
      return piece - piece % heads + source_head(piece % heads);
    };
    return;
  }
  const bool has_keys = is_listed(name, "attn_qkv.weight ssm_conv1d.weight");
  const int64_t before = has_keys ? 2 * rule.key_heads * rule.key_dim : 0;
  const int64_t width = (tensor.shape.front() - before) / heads;
  tensor.source_piece = [=](int64_t row) {
    const int64_t own = row - before;
    return own < 0 ? row : before + source_head(own / width) * width + own % width;
  };
}

void add_block_tensor(std::vector<Tensor>& tensors, const ModelConfig& config,
                      const TensorShape& source) {
  const Architecture& architecture = architecture_of(config);
  const std::string rest = source.name.substr(config.names.layers.size() + 1);
  const size_t dot = rest.find('.');
  const BlockShape& layer = config.blocks.at(std::stoul(rest));
  const std::string block = "blk." + rest.substr(0, dot + 1);
  if (rest.find(".experts.") != std::string::npos) {
    return add_experts(tensors, block, source, *layer.experts);
  }

  const std::string name = name_in_block(rest.substr(dot + 1), architecture);
  const bool takes_bias = is_listed(architecture.name, "llama gpt-oss") ||
                          (architecture.name == "qwen2" && name != "attn_output.bias");
  if (rest.ends_with(".bias") && !takes_bias) {
    refuse("llama.cpp's {} has no place for {}; export a folder instead", architecture.name,
           source.name);
  }
  Tensor& tensor = tensors.emplace_back(block + name, source.shape, source.name);
  const LayerParts parts(layer);
  if (rest.find(".linear_attn.") != std::string::npos) {
    order_value_heads(tensor, name, *parts.delta_rule);
  }
  if (name == "ffn_gate_inp_shexp.weight") tensor.shape = {config.hidden_size};
  if (architecture.pairs_neighbours &&
      (name.starts_with("attn_q.") || name.starts_with("attn_k."))) {
    tensor.source_piece = [width = parts.attention->head_dim](int64_t row) {
      const int64_t within = row % width;
      return row - within + within / 2 + within % 2 * (width / 2);
    };
  }
}

}  // namespace

const Architecture& architecture_of(const ModelConfig& config) {
  std::vector<std::string_view> known;
  for (const Architecture& architecture : architectures) {
    if (is_listed(config.model_type, architecture.families) && !config.is_classifier) {
      return architecture;
    }
    std::ranges::copy(pieces(architecture.families, ' '), std::back_inserter(known));
  }
  refuse(
      "GGUF is written for language models of the types {}, and this is a {} {}; export a folder, "
      "and convert that with llama.cpp's convert_hf_to_gguf.py",
      fmt::join(known, ", "), config.model_type, config.is_classifier ? "classifier" : "model");
}

std::vector<Tensor> map_tensors(const ModelFiles& model) {
  const ModelConfig& config = model.config;
  const std::map<std::string, std::string> outer{
      {config.names.embedding + ".weight", "token_embd.weight"},
      {config.final_norm.name + ".weight", "output_norm.weight"},
      {config.names.head + ".weight", "output.weight"},
      {config.names.prefix + "embed_tokens_per_layer.weight", "per_layer_token_embd.weight"},
      {config.names.prefix + "per_layer_model_projection.weight", "per_layer_model_proj.weight"},
      {config.names.prefix + "per_layer_projection_norm.weight", "per_layer_proj_norm.weight"}};
  std::vector<Tensor> tensors;
  for (const TensorShape& source : decoder_shape(config).tensors()) {
    if (outer.contains(source.name)) {
      tensors.push_back({outer.at(source.name), source.shape, source.name});
    } else {
      add_block_tensor(tensors, config, source);
    }
    Tensor& added = tensors.back();
    const bool is_norm =
        added.name.ends_with("norm.weight") && !added.name.ends_with("ssm_norm.weight");
    if (is_norm && config.final_norm.kind == NormKind::rms_plus_one) {
      added.form = Tensor::Form::plus_one;
    }
  }
  // These have no tied form there.
  if (config.tied_head && is_listed(config.model_type, "olmo3 gpt_oss")) {
    tensors.push_back(tensors.front());
    tensors.back().name = "output.weight";
  }
  if (!config.tied_head && config.model_type == "gemma2") {
    refuse("llama.cpp's gemma2 has no head apart from the embedding; export a folder instead");
  }
  return tensors;
}

}  // namespace xlaunch::gguf
