#pragma once

#include "runtime/job/model/model_config.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// Refuses every target, word of a pattern's alternatives, and module to save that the user gave and
// the model lacks. A stored adapter's own lists may name more, as PEFT allows.
void check_adapter_names(const ModelConfig& config, const JobSpec& job);

}  // namespace xlaunch
