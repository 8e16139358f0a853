#pragma once

#include <string_view>

namespace xlaunch {

// Empty in a build of the launcher alone.
std::string_view torch_version();

// Refuses a command that the launcher alone cannot run, saying where the runtime is to be had.
void require_runtime(std::string_view command);

}  // namespace xlaunch
