#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace xlaunch {

inline constexpr const char* glob_characters = "*?[{";

// A shell's expansion, with braces, a tilde, and ** for any number of folders. In no order.
std::vector<std::filesystem::path> expand_glob(const std::string& pattern);

// Whether a folder is, through a link, one that the path to it has already passed or lies in.
bool leads_back(const std::filesystem::path& folder);

}  // namespace xlaunch
