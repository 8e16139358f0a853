// Which architecture of llama.cpp's a family is, and what that calls the family's tensors.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "env/base/error.h"
#include "env/base/words.h"
#include "runtime/gguf/architecture.h"
#include "runtime/job/model/expert_shapes.h"

namespace xlaunch::gguf {
namespace {

constexpr std::array<Architecture, 9> architectures{{
    {.name = "llama", .families = "llama mistral mixtral", .pairs_neighbours = true},
    {.name = "smollm3", .families = "smollm3", .pairs_neighbours = true},
    {.name = "qwen2", .families = "qwen2"},
    {.name = "qwen3", .families = "qwen3"},
    {.name = "qwen3moe", .families = "qwen3_moe"},
    {.name = "phi3", .families = "phi3"},
    {.name = "gemma2", .families = "gemma2", .window_period = 2, .has_sandwich = true},
    {.name = "gemma3", .families = "gemma3 gemma3_text", .window_period = 6, .has_sandwich = true},
    {.name = "olmo2", .families = "olmo3", .window_period = 4, .has_sandwich = true},
}};

// By transformers' module within a layer.
std::string name_in_block(const std::string& module, const Architecture& architecture) {
  static const std::map<std::string, std::string> names{
      {"input_layernorm", "attn_norm"},
      {"post_attention_layernorm", "ffn_norm"},
      {"pre_feedforward_layernorm", "ffn_norm"},
      {"post_feedforward_layernorm", "post_ffw_norm"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.qkv_proj", "attn_qkv"},
      {"self_attn.o_proj", "attn_output"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.gate_up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"},
      {"mlp.gate", "ffn_gate_inp"}};
  if (architecture.has_sandwich && module == "post_attention_layernorm") {
    return "post_attention_norm";
  }
  return names.at(module);
}

// Each expert's gate lies above its other matrix.
void add_experts(std::vector<Tensor>& tensors, const std::string& block,
                 const TensorShape& source) {
  if (source.name.ends_with(".down_proj")) {
    tensors.push_back({block + "ffn_down_exps.weight", source.shape, source.name});
    return;
  }
  const int64_t width = source.shape[1] / 2;
  for (const int64_t half : {0, 1}) {
    tensors.push_back({block + (half == 0 ? "ffn_gate_exps.weight" : "ffn_up_exps.weight"),
                       {source.shape[0], width, source.shape[2]},
                       source.name,
                       [=](int64_t row) { return row + (row / width + half) * width; }});
  }
}

void add_block_tensor(std::vector<Tensor>& tensors, const ModelConfig& config,
                      const TensorShape& source) {
  const Architecture& architecture = architecture_of(config);
  const std::string rest = source.name.substr(config.names.layers.size() + 1);
  const size_t dot = rest.find('.');
  const std::string block = "blk." + rest.substr(0, dot + 1);
  if (rest.find(".experts.") != std::string::npos) return add_experts(tensors, block, source);

  const size_t last_dot = rest.rfind('.');
  const std::string name = name_in_block(rest.substr(dot + 1, last_dot - dot - 1), architecture);
  const bool takes_bias = architecture.name == "llama" ||
                          (architecture.name == "qwen2" && is_listed(name, "attn_q attn_k attn_v"));
  if (rest.ends_with(".bias") && !takes_bias) {
    refuse("llama.cpp's {} has no place for {}; export a folder instead", architecture.name,
           source.name);
  }
  Tensor& tensor =
      tensors.emplace_back(block + name + rest.substr(last_dot), source.shape, source.name);
  if (architecture.pairs_neighbours && is_listed(name, "attn_q attn_k")) {
    tensor.source_row = [width = attention_of(config.blocks.front()).head_dim](int64_t row) {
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

const AttentionShape& attention_of(const BlockShape& block) {
  if (const auto* layer = std::any_cast<SparseLayerShape>(&block.kind)) return layer->attention;
  if (const auto* layer = std::any_cast<SandwichLayerShape>(&block.kind)) return layer->attention;
  return std::any_cast<const SequentialLayerShape&>(block.kind).attention;
}

std::vector<Tensor> map_tensors(const ModelFiles& model) {
  const ModelConfig& config = model.config;
  const std::map<std::string, std::string> outer{
      {config.names.embedding + ".weight", "token_embd.weight"},
      {config.final_norm.name + ".weight", "output_norm.weight"},
      {config.names.head + ".weight", "output.weight"}};
  std::vector<Tensor> tensors;
  for (const TensorShape& source : decoder_shape(config).tensors()) {
    if (outer.contains(source.name)) {
      tensors.push_back({outer.at(source.name), source.shape, source.name});
    } else {
      add_block_tensor(tensors, config, source);
    }
    const bool is_norm = tensors.back().name.ends_with("norm.weight");
    if (is_norm && config.final_norm.kind == NormKind::rms_plus_one) tensors.back().shift = 1;
  }
  // It has no tied form there.
  if (config.tied_head && config.model_type == "olmo3") {
    tensors.push_back(tensors.front());
    tensors.back().name = "output.weight";
  }
  if (!config.tied_head && config.model_type == "gemma2") {
    refuse("llama.cpp's gemma2 has no head apart from the embedding; export a folder instead");
  }
  return tensors;
}

}  // namespace xlaunch::gguf
