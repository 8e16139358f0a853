#pragma once

#include "runtime/spec/inputs.h"
#include "runtime/spec/job_spec.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// Collective. Fine-tunes the job's language model and writes its results. Returns the exit status.
int train(Agent& agent, const JobSpec& job, const Inputs& inputs);

}  // namespace xlaunch
