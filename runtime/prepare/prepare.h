#pragma once

#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// `planned` makes every check for training that needs no weights.
enum class Weights { needed, planned, not_needed };

// Finds or downloads the model and tokenizes the data. Whatever can be refused without the weights
// is refused before they are downloaded. With not_needed, any architecture will do.
Inputs prepare_inputs(JobSpec job, Weights weights);

// Replaces the training examples by packed rows, and says how full those are.
void pack_rows(Inputs& inputs, const DataSpec& spec);

}  // namespace xlaunch
