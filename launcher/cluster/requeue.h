#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "launcher/options/flags.h"

namespace xlaunch {

// Runs `command`, the srun of a batch script, and returns its status. SIGUSR1 says that time is
// running out, and makes the job's steps save and stop. After that or a pre-emption the job is
// requeued, provided that `gained_step` then gives a step that it has saved since the start.
int run_and_requeue(Arguments command, const std::function<std::optional<int64_t>()>& gained_step);

}  // namespace xlaunch
