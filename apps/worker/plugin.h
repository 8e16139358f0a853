#pragma once

#include "xlaunch/agent.h"

namespace xlaunch {

// Lets the library that XLAUNCH_PLUGIN names, if any, change the options.
void apply_plugin(AgentOptions& options);

}  // namespace xlaunch
