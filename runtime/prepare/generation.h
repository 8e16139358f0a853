#pragma once

#include "runtime/job/settings/generation_spec.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// The step before `xlaunch generate`. The model's folder may be a checkpoint, and `train_examples`
// are the data's prompts, if there is data. As in prepare_inputs, the weights come last.
Inputs prepare_generation(const JobSpec& job, const GenerationSpec& spec);

// The same for `xlaunch eval`, whose examples are the held-out ones.
Inputs prepare_evaluation(JobSpec job);

}  // namespace xlaunch
