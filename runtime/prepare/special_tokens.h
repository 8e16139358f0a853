#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/job/model/model_files.h"
#include "runtime/job/settings/data_spec.h"

namespace xlaunch {

// The tokens that add_special_tokens names, then those in the file special_tokens_path.
std::vector<std::string> special_tokens_of(const ModelSpec& spec);

struct Extension {
  Companions files;        // those that differ from the model's own
  int64_t vocab_size = 0;  // the model's own, unless that has too few rows for the tokenizer
};

// A model's tokenizer and config with these special tokens. A token that it has keeps its id, and
// the others get the next ones in turn.
Extension extend_vocabulary(const std::filesystem::path& folder, int64_t vocab_size,
                            const std::vector<std::string>& tokens);

// The text of the model's config.json with another vocab_size.
std::string resized_config(const std::filesystem::path& folder, int64_t vocab_size);

}  // namespace xlaunch
