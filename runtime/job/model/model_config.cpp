#include "runtime/job/model/model_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

#include "env/base/error.h"
#include "env/base/json.h"
#include "runtime/job/model/classifier.h"
#include "runtime/job/model/config_section.h"
#include "runtime/job/model/packing.h"

namespace xlaunch {

namespace {

struct KnownFamily {
  ModelFamily::Read* read;
  FamilyTraits traits;
};

std::map<std::string, KnownFamily>& families() {
  static std::map<std::string, KnownFamily> by_model_type;
  return by_model_type;
}

// The whole model's config, not the text model's, says whether the head is tied.
Json text_config_of(const Json& json, const ConfigSection& config) {
  if (!config.has("text_config") || !json.at("text_config").is_object()) {
    config.reject("text_config", "it must be an object that describes the text model");
  }
  Json text = json.at("text_config");
  text.erase("tie_word_embeddings");
  if (json.contains("tie_word_embeddings")) {
    text["tie_word_embeddings"] = json.at("tie_word_embeddings");
  }
  return text;
}

ParameterShape& add_table(BlockShape& stage, const std::string& name, int64_t rows) {
  ParameterShape& table = stage.add(name + ".weight", {rows, stage.hidden_size});
  table.split = Split::outputs;
  table.role = Role::table;
  return table;
}

std::vector<ParameterShape> embedding_parameters(const ModelConfig& config) {
  const DecoderNames& names = config.names;
  BlockShape stage{.hidden_size = config.hidden_size};
  add_table(stage, names.embedding, config.vocab_size).row_multiple =
      config.tied_head ? vocabulary_multiple : 1;
  if (!names.position_embedding.empty()) {
    add_table(stage, names.position_embedding, config.max_positions);
  }
  if (config.embedding_norm) config.embedding_norm->declare(stage);
  return std::move(stage.parameters);
}

std::vector<ParameterShape> head_parameters(const ModelConfig& config) {
  BlockShape stage{.hidden_size = config.hidden_size};
  config.final_norm.declare(stage);
  if (config.is_classifier) {
    stage.add(config.names.head + ".weight", {1, config.hidden_size});
  } else if (!config.tied_head) {
    add_table(stage, config.names.head, config.vocab_size).row_multiple = vocabulary_multiple;
  }
  return std::move(stage.parameters);
}

// The fewest rows or columns that tensor parallelism finds to share out in any parameter.
int64_t narrowest_split(const ModelConfig& model) {
  int64_t narrowest = model.vocab_size;
  for (const BlockShape& block : model.blocks) {
    for (const ParameterShape& parameter : block.parameters) {
      if (parameter.split == Split::none) continue;
      for (const TensorShape& tensor : parameter.tensors) {
        narrowest = std::min(narrowest, parameter.split == Split::inputs
                                            ? tensor.shape[1]
                                            : tensor.shape[0] / tensor.sections);
      }
    }
  }
  return narrowest;
}

}  // namespace

ModelFamily::ModelFamily(std::string_view model_type, Read* read, const FamilyTraits& traits) {
  families().emplace(model_type, KnownFamily{read, traits});
}

ModelConfig read_model_config(const std::filesystem::path& config_json) {
  return read_model_config(read_json_object(config_json, size_t{1} << 20), config_json.string());
}

ModelConfig read_model_config(const Json& json, const std::string& place) {
  const ConfigSection config(json, place);
  const auto family = families().find(config.word("model_type", ""));
  if (family == families().end()) {
    config.reject("model_type",
                  fmt::format("the architectures implemented are {}, so choose such a model",
                              fmt::join(std::views::keys(families()), ", ")));
  }

  const auto& [read, traits] = family->second;
  const Json text_json = traits.has_towers ? text_config_of(json, config) : json;
  const ConfigSection text(text_json, place);
  if (text.has("is_causal") && !text.flag("is_causal")) {
    text.reject("is_causal", "only causal attention is implemented");
  }
  ModelConfig model{.model_type = family->first,
                    .vocab_size = text.size("vocab_size", 1 << 24, traits.default_vocab_size),
                    .has_towers = traits.has_towers};
  if (traits.has_towers) {
    model.names.prefix = "model.language_model.";
    model.names.embedding = model.names.prefix + "embed_tokens";
    model.names.layers = model.names.prefix + "layers";
  }
  read(text, model);
  read_head(config, text, model);
  model.packing = read_packing(config.has("quantization_config") ? config : text, model);
  return model;
}

ModelShape decoder_shape(const ModelConfig& config) {
  ModelShape model;
  const auto add_stage = [&](std::vector<ParameterShape> parameters) {
    // Experts may lie on other axes of the mesh than the rest, so they have a unit of their own.
    std::array<std::vector<ParameterShape>, 2> units;
    for (ParameterShape& parameter : parameters) {
      if (config.transposed_weights && parameter.role == Role::projection) {
        for (TensorShape& tensor : parameter.tensors) tensor.transposed = true;
      }
      units[parameter.split == Split::experts ? 1 : 0].push_back(std::move(parameter));
    }
    std::vector<size_t>& stage = model.stages.emplace_back();
    for (std::vector<ParameterShape>& unit : units) {
      if (unit.empty() && !stage.empty()) continue;
      stage.push_back(model.units.size());
      model.units.push_back(std::move(unit));
    }
  };
  add_stage(embedding_parameters(config));
  if (config.prelude) {
    // A unit of its own, so that a tied head does not gather it.
    model.stages.back().push_back(model.units.size());
    model.units.push_back(config.prelude->parameters);
  }
  for (const BlockShape& block : config.blocks) add_stage(block.parameters);
  add_stage(head_parameters(config));
  if (config.tied_head) model.stages.back().push_back(0);
  return model;
}

void check_tensor_size(const ModelConfig& model, int64_t tensor_size) {
  int64_t common = 0;
  const Undivided* uneven = nullptr;
  for (const BlockShape& block : model.blocks) {
    if (tensor_size > 1 && !block.why_unsplit.empty()) {
      refuse("tp_size {} cannot split this {} model: {}; use --strategy zero3 to divide its memory",
             tensor_size, model.model_type, block.why_unsplit);
    }
    for (const Undivided& things : block.undivided) {
      common = std::gcd(common, things.count);
      if (things.count % tensor_size != 0) uneven = &things;
    }
  }
  if (uneven != nullptr) {
    refuse("tp_size {} does not divide the model's {} {}; use one of {}", tensor_size,
           uneven->count, uneven->plural, fmt::join(divisors(common), ", "));
  }
  if (const int64_t narrowest = narrowest_split(model); tensor_size > narrowest) {
    refuse("tp_size {} would leave a rank with none of the model; use at most {}", tensor_size,
           narrowest);
  }
}

void check_length(const ModelConfig& model, int64_t longest, const std::string& data_name) {
  if (longest <= model.max_positions) return;
  if (model.positions_are_limited) {
    refuse(
        "{0}: has examples of up to {1} tokens, and the model has {2} positions; use --max_length "
        "{2}",
        data_name, longest, model.max_positions);
  }
  notice(
      "{}: has examples of up to {} tokens, and the model was made for {}; consider a lower "
      "max_length",
      data_name, longest, model.max_positions);
}

}  // namespace xlaunch
