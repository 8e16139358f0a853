#pragma once

#include <filesystem>

#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// The work of `xlaunch eval`: rank 0 prints the figures of the held-out examples. `gguf` is as for
// FrozenModel.
int evaluate_model(Agent& agent, const JobSpec& job, const Inputs& inputs, bool prints_json,
                   const std::filesystem::path& gguf);

}  // namespace xlaunch
