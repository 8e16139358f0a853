#pragma once

#include <filesystem>
#include <vector>

// The model or adapter at the top of a folder, as opposed to those in its checkpoints.
namespace xlaunch {

// Whether the file has a name that a model's or an adapter's weights, or their index, are given.
bool is_weights_file(const std::filesystem::path& file);

// The model's weights and companion files that the folder holds.
std::vector<std::filesystem::path> model_files_in(const std::filesystem::path& folder);

// Whether the folder has any weights.
bool holds_model(const std::filesystem::path& folder);
// Whether it has their config too, and all of them at their full length. No element is read.
bool holds_whole_model(const std::filesystem::path& folder);

}  // namespace xlaunch
