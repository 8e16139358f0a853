#pragma once

#include "launcher/config/options.h"
#include "launcher/config/program.h"

namespace xlaunch {

// Runs this node's part of the job and returns the status to exit with, having printed why.
// Call it once, from a process that has no other threads or children.
int launch(const LaunchOptions& options, const Program& program);

}  // namespace xlaunch
