#pragma once

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// Refuses a job that could not upload its result. Makes the repository, which is the only proof.
void check_push(const JobSpec& job);

// Uploads the model or adapter at the top of the output folder with its card, and nothing else.
// Returns the address of its page.
std::string push_result(const JobSpec& job);

}  // namespace xlaunch
