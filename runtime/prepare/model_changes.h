#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/prepare/special_tokens.h"

namespace xlaunch {

// How the job's model differs from the one in `folder`: by the tokenizer of an adapter that it goes
// on from, by new special tokens, and by another end or padding token.
Extension changes_to_model(const std::filesystem::path& folder, int64_t vocab_size,
                           const JobSpec& job);

// Refuses an adapter that does not suit the model once that has `vocab_size` tokens.
void check_adapter(ModelConfig config, int64_t vocab_size, const JobSpec& job);

// Sets the folder that the workers load, which is `base` with these changes and with what a result
// needs in order to be served as it was trained, and the tokens whose rows an adapter trains.
void finish_model(Inputs& inputs, const std::filesystem::path& base, Extension changes,
                  const JobSpec& job);

// Refuses weights that do not match their config, and announces those that will be left out.
// Returns the folder to read them from: another, with an `untied_config`, if the config ties a head
// that is stored with values of its own.
[[nodiscard]] std::filesystem::path check_weights(const std::filesystem::path& folder,
                                                  const std::string& model_name);

std::string untied_config(std::string_view config);

}  // namespace xlaunch
