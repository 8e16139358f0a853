#pragma once

#include "runtime/job/settings/generation_spec.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// Collective. A worker of `xlaunch generate`. Rank 0 reads the chat and prints the completions.
int generate(Agent& agent, const JobSpec& job, const GenerationSpec& spec, const Inputs& inputs);

}  // namespace xlaunch
