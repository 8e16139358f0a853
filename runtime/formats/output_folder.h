#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace xlaunch {

// The names in a run's folder. runtime/folder decides what happens to them.

inline constexpr const char* record_file = "run.json";
inline constexpr const char* metrics_file = "metrics.jsonl";
inline constexpr const char* completions_file = "completions.jsonl";
inline constexpr const char* summary_file = "summary.json";
inline constexpr const char* lock_file = ".lock";
inline constexpr std::string_view checkpoint_prefix = "checkpoint-";
// In a checkpoint.
inline constexpr const char* manifest_file = "manifest.json";
inline constexpr const char* manifest_checksum_file = "manifest.xxh3";
// Marks a checkpoint that stands in for a snapshot, and goes once there is a newer one.
inline constexpr const char* interim_file = "interim";
// In a checkpoint or beside a model: the chat templates other than the usual one.
inline constexpr const char* named_templates_folder = "additional_chat_templates";

std::filesystem::path checkpoint_path(const std::filesystem::path& output, int64_t step);

// The steps of the folder's checkpoints, whole or not, newest first.
std::vector<int64_t> checkpoint_steps(const std::filesystem::path& output);

}  // namespace xlaunch
