#pragma once

#include "runtime/job/settings/job_spec.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// The work of `xlaunch test`. Throws, naming the rank, if a collective gives a wrong result.
int check_collectives(Agent& agent, const JobSpec& job);

}  // namespace xlaunch
