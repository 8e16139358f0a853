#pragma once

#include <filesystem>

#include "runtime/job/settings/data_spec.h"

namespace xlaunch {

inline constexpr const char* quick_start_model = "HuggingFaceTB/SmolLM2-135M-Instruct";

// Points `data` at the built-in conversations, and at their held-out part unless the user chose
// one.
void use_quick_start_data(DataSpec& data);

// A small untrained Llama with a byte-level tokenizer and a chat template, written to the cache.
std::filesystem::path built_in_model_folder();

}  // namespace xlaunch
