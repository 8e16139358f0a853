#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace xlaunch {

inline constexpr size_t most_compared_runs = 32;

// The page for one run, or for a comparison of several. Announces what it cannot read.
std::string make_report(const std::vector<std::filesystem::path>& folders);

}  // namespace xlaunch
