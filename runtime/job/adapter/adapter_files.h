#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/job/model/model_files.h"
#include "runtime/job/model/model_shape.h"
#include "runtime/job/settings/adapter_spec.h"
#include "runtime/job/settings/settings.h"

// PEFT's adapter folders.
namespace xlaunch {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

// If the settings name an adapter to go on from, as adapter_name_or_path or as the model, adds
// what its config says beneath them. Refuses a config that asks for more than plain LoRA.
void adopt_adapter_config(JobSettings& settings);

// The config that PEFT loads. `base` is a folder, or a Hub id with its `commit`.
std::string make_adapter_config(const ModelConfig& config, const AdapterSpec& adapter,
                                const std::string& base, const std::string& commit);

// Reads only the header of an adapter's weights.
StoredTensors read_adapter_header(const std::filesystem::path& folder);

// Refuses unless `shapes`, those of the adapter in `folder`, are exactly what `model` trains.
// Single tokens' rows are left to check_token_rows().
void check_adapter_shapes(std::map<std::string, Shape> shapes, const ModelShape& model,
                          const std::filesystem::path& folder);

// The adapter's weights, checked in that way but not loaded.
StoredTensors open_adapter_weights(const std::filesystem::path& folder, const ModelShape& model);

// Gives a tied head weights of its own, the embedding's, if the adapter needs that.
void untie_for_adapter(ModelFiles& model, const AdapterSpec& adapter);

}  // namespace xlaunch
