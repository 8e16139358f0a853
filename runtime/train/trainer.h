#pragma once

#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// Collective. Fine-tunes the job's language model and writes its results. Returns the exit status.
int train(Agent& agent, const JobSpec& job, const Inputs& inputs);

}  // namespace xlaunch
