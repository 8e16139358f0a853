#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace xlaunch {

// The names in a run's folder. runtime/folder decides what happens to them.

inline constexpr const char* record_file = "run.json";
inline constexpr const char* metrics_file = "metrics.jsonl";
inline constexpr const char* summary_file = "summary.json";
inline constexpr const char* lock_file = ".lock";
inline constexpr std::string_view checkpoint_prefix = "checkpoint-";
// In a checkpoint.
inline constexpr const char* manifest_file = "manifest.json";

std::filesystem::path checkpoint_path(const std::filesystem::path& output, int64_t step);

// The steps of the folder's checkpoints, whole or not, newest first.
std::vector<int64_t> checkpoint_steps(const std::filesystem::path& output);

// Whether the file has a name that a model's or an adapter's weights, or their index, are given.
bool is_weights_file(const std::filesystem::path& file);

// The model's weights and companion files that the folder holds.
std::vector<std::filesystem::path> model_files_in(const std::filesystem::path& folder);

}  // namespace xlaunch
