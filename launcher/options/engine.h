#pragma once

#include "launcher/options/options.h"
#include "launcher/options/program.h"

namespace xlaunch {

// Under `--engine native`, gives the program's Python the engine, and hands that engine the
// settings that would have turned on FSDP or DeepSpeed. Otherwise refuses the engine's flags.
void choose_engine(LaunchOptions& options, Program& program);

}  // namespace xlaunch
