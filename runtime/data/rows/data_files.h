#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch {

// The files that a path names: itself, a folder's data files at any depth, or a glob's matches.
// Their order is the same on every machine. Refuses a path that gives none.
std::vector<std::filesystem::path> find_data_files(const std::string& path);

// The existing path that a missing one most likely misspells.
std::optional<std::filesystem::path> similar_path(const std::filesystem::path& path);

}  // namespace xlaunch
