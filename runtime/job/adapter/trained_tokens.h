#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/job/model/model_config.h"
#include "runtime/job/model/model_shape.h"
#include "runtime/job/settings/job_spec.h"

// Tokens whose rows of the embedding and the head an adapter holds: PEFT's trainable_token_indices.
namespace xlaunch {

// By module: its tokens, in the order of the stored rows.
using TokensByTable = std::map<std::string, std::vector<int64_t>>;

// What the config in an adapter's `folder` lists. A head that stays tied is left out.
TokensByTable read_token_tables(const std::filesystem::path& folder, const ModelConfig& config);

// All tokens of all its tables, in ascending order.
std::vector<int64_t> listed_tokens(const std::filesystem::path& folder);

// `vocab_size`, or more if the adapter has rows for the tokens that follow.
int64_t vocab_size_with_tokens(const std::filesystem::path& folder, int64_t vocab_size);

// Refuses unless the adapter's tensors, with these `shapes`, hold the rows that its config lists,
// and for tables that can have them. `config` is the base's, before any untying.
void check_token_rows(const std::filesystem::path& folder,
                      const std::map<std::string, Shape>& shapes, const ModelConfig& config,
                      const AdapterSpec& adapter);

// "<|im_start|>, <|im_end|>", by the tokenizer in `model_folder`; an ordinary token by its id.
std::string describe_tokens(const std::vector<int64_t>& tokens,
                            const std::filesystem::path& model_folder);

}  // namespace xlaunch
