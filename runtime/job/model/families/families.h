#pragma once

#include <string_view>

#include "runtime/job/model/families/config_section.h"
#include "runtime/job/model/model_config.h"

namespace xlaunch {

// A family fills in all of a ModelConfig but model_type and vocab_size, with transformers' defaults
// for the keys that a config leaves out.
using ReadFamily = void(const ConfigSection& config, ModelConfig& model);

ReadFamily read_llama, read_mistral, read_qwen2, read_qwen3, read_bloom, read_falcon, read_gpt2;

struct Family {
  std::string_view model_type;
  ReadFamily* read;
};

// NOLINTNEXTLINE(modernize-avoid-c-arrays): its size follows from its entries.
inline constexpr Family families[] = {
    {"llama", read_llama}, {"mistral", read_mistral}, {"qwen2", read_qwen2}, {"qwen3", read_qwen3},
    {"bloom", read_bloom}, {"falcon", read_falcon},   {"gpt2", read_gpt2},
};

}  // namespace xlaunch
