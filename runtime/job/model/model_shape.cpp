#include "runtime/job/model/model_shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

using Unit = std::vector<ParameterShape>;

ParameterShape single(const std::string& name, Shape shape, Split split, bool decays) {
  return {name, {{name, std::move(shape)}}, split, decays};
}

ParameterShape table(const std::string& name, int64_t rows, int64_t width) {
  return single(name + ".weight", {rows, width}, Split::outputs, true);
}

ParameterShape head_table(const std::string& name, const ModelConfig& config) {
  ParameterShape head = table(name, config.vocab_size, config.hidden_size);
  head.row_multiple = vocabulary_multiple;
  return head;
}

void add_norm(Unit& unit, const std::string& name, NormKind kind, int64_t width) {
  unit.push_back(single(name + ".weight", {width}, Split::none, false));
  if (kind == NormKind::layer) unit.push_back(single(name + ".bias", {width}, Split::none, false));
}

// Lists a layer's parameters.
struct Layer {
  void norm(const std::string& name, NormKind kind, int64_t width) {
    if (!name.empty()) add_norm(unit, scope + name, kind, width);
  }

  // `widths` are those of the outputs that it computes side by side.
  void projection(const ProjectionName& name, int64_t inputs, const Shape& widths, Split split,
                  bool has_bias) {
    ParameterShape weight{scope + name.name + ".weight", {}, split, true};
    ParameterShape bias{
        scope + name.name + ".bias", {}, split == Split::outputs ? split : Split::none, false};
    const auto add = [&](const std::string& module, int64_t outputs, int64_t sections) {
      weight.tensors.push_back(
          {scope + module + ".weight", {outputs, inputs}, sections, transposed});
      bias.tensors.push_back({scope + module + ".bias", {outputs}, sections});
    };
    for (size_t i = 0; i < name.parts.size(); ++i) add(name.parts[i], widths[i], 1);
    if (name.parts.empty()) {
      const bool are_equal = std::ranges::min(widths) == std::ranges::max(widths);
      add(name.name, std::reduce(widths.begin(), widths.end()), are_equal ? std::ssize(widths) : 1);
    }
    unit.push_back(std::move(weight));
    if (has_bias) unit.push_back(std::move(bias));
  }

  std::string scope;
  bool transposed = false;
  Unit unit;
};

Unit layer_unit(const ModelConfig& config, int64_t index) {
  const DecoderNames& names = config.names;
  const int64_t hidden = config.hidden_size;
  const int64_t inner = config.intermediate_size;
  const int64_t queries = config.heads * config.head_dim;
  const int64_t keys = config.kv_heads * config.head_dim;

  Layer layer{names.layer(index), config.transposed_weights};
  layer.norm(names.attention_norm, config.norm, hidden);
  layer.norm(names.mlp_norm, config.norm, hidden);
  layer.norm(names.query_norm, NormKind::rms, config.head_dim);
  layer.norm(names.key_norm, NormKind::rms, config.head_dim);
  layer.projection(names.qkv, hidden,
                   config.interleaved_qkv ? Shape{queries + 2 * keys} : Shape{queries, keys, keys},
                   Split::outputs, config.qkv_bias);
  layer.projection(names.attention_output, queries, {hidden}, Split::inputs,
                   config.attention_output_bias);
  layer.projection(names.up, hidden, Shape(config.mlp == MlpKind::swiglu ? 2 : 1, inner),
                   Split::outputs, config.mlp_bias);
  layer.projection(names.down, inner, {hidden}, Split::inputs, config.mlp_bias);
  return layer.unit;
}

Unit embedding_unit(const ModelConfig& config) {
  const DecoderNames& names = config.names;
  Unit unit{config.tied_head ? head_table(names.embedding, config)
                             : table(names.embedding, config.vocab_size, config.hidden_size)};
  if (!names.position_embedding.empty()) {
    unit.push_back(table(names.position_embedding, config.max_positions, config.hidden_size));
  }
  if (!names.embedding_norm.empty()) {
    add_norm(unit, names.embedding_norm, config.norm, config.hidden_size);
  }
  return unit;
}

}  // namespace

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
  add_stage(embedding_unit(config));
  for (int64_t index = 0; index < config.layers; ++index) add_stage(layer_unit(config, index));
  add_stage({});
  add_norm(model.units.back(), config.names.final_norm, config.norm, config.hidden_size);
  if (config.tied_head) {
    model.stages.back().push_back(0);
  } else {
    model.units.back().push_back(head_table(config.names.head, config));
  }
  return model;
}

LayerActivations layer_activations(const ModelConfig& config, int64_t tensor_size) {
  const int64_t hidden = config.hidden_size;
  const int64_t inner = divide_up(config.intermediate_size, tensor_size);
  const int64_t up = config.mlp == MlpKind::swiglu ? 2 * inner : inner;
  const int64_t attended = config.heads * config.head_dim / tensor_size;
  const int64_t qkv = attended + 2 * config.kv_heads * config.head_dim / tensor_size;
  const int64_t norm_inputs = (config.wiring == Wiring::parallel ? 1 : 2) * hidden +
                              (config.names.query_norm.empty() ? 0 : qkv);
  return {.kept = norm_inputs + qkv + attended + up,
          .passing = 2 * inner + up + 3 * hidden,
          .cheap = (config.names.mlp_norm.empty() ? 1 : 2) * hidden + inner};
}

}  // namespace xlaunch
