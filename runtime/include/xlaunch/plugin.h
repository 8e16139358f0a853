#pragma once

#include "xlaunch/agent.h"

// Define this in a shared library and name that in XLAUNCH_PLUGIN, to run `xlaunch train` and
// `xlaunch test` on a device or a c10d back end of your own. Each worker calls it once, before it
// binds a device, with the options that it would otherwise use. Build the library against this
// release's headers and the same LibTorch; it need not link xlaunch.
extern "C" [[gnu::visibility("default")]] void xlaunch_configure(xlaunch::AgentOptions& options);
