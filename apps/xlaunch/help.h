#pragma once

#include <string>

#include "apps/xlaunch/commands.h"

namespace xlaunch {

// The commands and the LAUNCH flags.
std::string general_help();
std::string help_for(const Command& command);

}  // namespace xlaunch
