#pragma once

#include "runtime/spec/inputs.h"
#include "runtime/spec/job_spec.h"

namespace xlaunch {

enum class Weights { needed, not_needed };

// Finds or downloads the model and tokenizes the data. Whatever can be refused without the weights
// is refused before they are downloaded. Without them, any architecture will do.
Inputs prepare_inputs(const JobSpec& job, Weights weights);

}  // namespace xlaunch
