#pragma once

#include "env/process/spawn.h"
#include "launcher/options/options.h"

namespace xlaunch {

// What `accelerate launch` would add to a script's environment, thread settings apart.
// Names the flags that belong to a mode that is off.
Variables accelerate_variables(const LaunchOptions& options);

}  // namespace xlaunch
