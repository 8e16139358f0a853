#pragma once

#include <filesystem>

namespace xlaunch {

// Whether the model or adapter at the top of `folder` has its config, and all its weights at their
// full length. No element is read.
bool holds_whole_model(const std::filesystem::path& folder);

}  // namespace xlaunch
