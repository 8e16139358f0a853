#pragma once

#include "launcher/options/options.h"
#include "launcher/options/program.h"

namespace xlaunch {

// Replaces this process with the one worker that `options.outer` describes. Returns only from a
// dry run.
void become_rank(const LaunchOptions& options, const Program& program);

}  // namespace xlaunch
