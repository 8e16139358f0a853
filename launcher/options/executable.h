#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

bool is_executable(const std::filesystem::path& path);

// As a shell finds a command.
std::optional<std::string> find_executable(const std::string& name);
// The same for one that xlaunch itself needs. Refuses its absence with `remedy`.
std::string require_program(const std::string& name, std::string_view remedy);

}  // namespace xlaunch
