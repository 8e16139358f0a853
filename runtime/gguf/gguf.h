#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/model/model_files.h"

// GGUF, the one file in which llama.cpp takes a model.
namespace xlaunch {

// Writes the model with its tokenizer and chat templates. `type` is f16, bf16 or q8_0, and `stops`
// are the tokens that end an answer. Refuses what llama.cpp would compute otherwise.
void write_gguf(const ModelFiles& model, std::string_view type, const std::vector<int32_t>& stops,
                const std::string& name, const std::filesystem::path& file);

// The weights in a file that was written from `model`, under their names and in their order there.
std::function<void(const std::string& name, int64_t first, int64_t count, float* values)>
read_gguf_weights(const std::filesystem::path& file, const ModelFiles& model);

}  // namespace xlaunch
