#pragma once

// Sequence classifiers with one label, which is how transformers holds a reward model.

#include <cstdint>
#include <optional>
#include <string>

#include "env/base/json.h"
#include "runtime/job/model/model_config.h"
#include "runtime/job/settings/table/adapter_settings.h"

namespace xlaunch {

// In a folder that the prepare step made: the first weights of a new classifier's head, and the
// config that the model had before it got its padding token.
inline constexpr const char* new_score_file = "xlaunch-score.safetensors";
inline constexpr const char* earlier_config_file = "xlaunch-earlier-config.json";

// Makes `model` a classifier if its config says so, and refuses a head of any other kind that it
// cannot do without. `text` is the text model's part of `config`.
void read_head(const ConfigSection& config, const ConfigSection& text, ModelConfig& model);

// The model with the head that it is to have. A causal one can become a classifier, if transformers
// has a class for that; the reverse is refused. `name` is for people.
ModelConfig with_head(ModelConfig model, bool classifies, const std::string& name);

// Makes a config.json that of a classifier with this padding token.
void describe_classifier(Json& config, const std::string& model_type,
                         std::optional<int64_t> pad_token_id);

}  // namespace xlaunch
