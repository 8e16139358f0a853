#include "runtime/spec/model_shape.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

namespace xlaunch {

namespace {

using Unit = std::vector<ParameterShape>;

struct Outputs {
  const char* name;
  int64_t width;
};

ParameterShape single(const std::string& name, Shape shape, Split split, bool decays) {
  return {name, {{name, std::move(shape)}}, split, decays};
}

ParameterShape norm(const std::string& name, int64_t width) {
  return single(name + ".weight", {width}, Split::none, false);
}

// The projection `scope` + `name`, which stacks the files' `parts`.
void add_projection(Unit& unit, const std::string& scope, const char* name, int64_t inputs,
                    const std::vector<Outputs>& parts, Split split, bool has_bias) {
  ParameterShape weight{scope + name + ".weight", {}, split, true};
  ParameterShape bias{
      scope + name + ".bias", {}, split == Split::outputs ? split : Split::none, false};
  for (const Outputs& part : parts) {
    weight.tensors.push_back({scope + part.name + ".weight", {part.width, inputs}});
    bias.tensors.push_back({scope + part.name + ".bias", {part.width}});
  }
  unit.push_back(std::move(weight));
  if (has_bias) unit.push_back(std::move(bias));
}

Unit layer(const ModelConfig& config, int64_t index) {
  const std::string scope = fmt::format("model.layers.{}.", index);
  const int64_t hidden = config.hidden_size;
  const int64_t inner = config.intermediate_size;
  const int64_t queries = config.heads * config.head_dim;
  const int64_t keys = config.kv_heads * config.head_dim;

  Unit unit{norm(scope + "input_layernorm", hidden),
            norm(scope + "post_attention_layernorm", hidden)};
  add_projection(unit, scope + "self_attn.", "qkv_proj", hidden,
                 {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, Split::outputs,
                 config.attention_bias);
  add_projection(unit, scope + "self_attn.", "o_proj", queries, {{"o_proj", hidden}}, Split::inputs,
                 config.attention_bias);
  add_projection(unit, scope + "mlp.", "gate_up_proj", hidden,
                 {{"gate_proj", inner}, {"up_proj", inner}}, Split::outputs, config.mlp_bias);
  add_projection(unit, scope + "mlp.", "down_proj", inner, {{"down_proj", hidden}}, Split::inputs,
                 config.mlp_bias);
  return unit;
}

}  // namespace

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::vector<TensorShape> ModelShape::tensors() const {
  std::vector<TensorShape> all;
  for (const Unit& unit : units) {
    for (const ParameterShape& parameter : unit) {
      all.insert(all.end(), parameter.tensors.begin(), parameter.tensors.end());
    }
  }
  return all;
}

int64_t ModelShape::parameter_count() const {
  int64_t count = 0;
  for (const TensorShape& tensor : tensors()) count += element_count(tensor.shape);
  return count;
}

ModelShape decoder_shape(const ModelConfig& config) {
  ModelShape model;
  const auto add_stage = [&](Unit unit) {
    model.stages.push_back({model.units.size()});
    model.units.push_back(std::move(unit));
  };
  const Shape table{config.vocab_size, config.hidden_size};
  add_stage({single("model.embed_tokens.weight", table, Split::outputs, true)});
  for (int64_t index = 0; index < config.layers; ++index) add_stage(layer(config, index));
  add_stage({norm("model.norm", config.hidden_size)});
  if (config.tied_head) {
    model.stages.back().push_back(0);
  } else {
    model.units.back().push_back(single("lm_head.weight", table, Split::outputs, true));
  }
  return model;
}

}  // namespace xlaunch
