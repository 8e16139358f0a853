#include "runtime/job/model/model_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "runtime/job/model/families/families.h"

namespace xlaunch {

namespace {

const Family& family_of(const ConfigSection& config) {
  const auto* family =
      std::ranges::find(families, config.word("model_type", ""), &Family::model_type);
  if (family == std::ranges::end(families)) {
    config.reject(
        "model_type",
        fmt::format("the architectures implemented are {}, so choose such a model",
                    fmt::join(families | std::views::transform(&Family::model_type), ", ")));
  }
  return *family;
}

// A classifier's files have no head for the next token, unless the embedding is that head.
void check_head(const ConfigSection& config) {
  for (const std::string& name : config.words("architectures")) {
    if (name.ends_with("Classification") || name.ends_with("QuestionAnswering")) {
      config.reject("architectures", "only causal language models are trained, so choose one");
    }
  }
}

}  // namespace

ModelConfig read_model_config(const std::filesystem::path& config_json) {
  const Json json = read_json_object(config_json, size_t{1} << 20);
  const ConfigSection config(json, config_json.string());
  const Family& family = family_of(config);
  if (config.has("quantization_config")) {
    config.reject("quantization_config", "use the model's unquantised weights");
  }
  if (config.has("is_causal") && !config.flag("is_causal")) {
    config.reject("is_causal", "only causal attention is implemented");
  }

  ModelConfig model{.model_type = std::string(family.model_type),
                    .vocab_size = config.size("vocab_size", 1 << 24)};
  family.read(config, model);
  if (!model.tied_head) check_head(config);
  return model;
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
