#pragma once

#include <string>
#include <vector>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/row.h"

namespace xlaunch {

// The rows of the settings table for LoRA and quantisation.
SettingGroup adapter_settings(AdapterSpec& adapter);

// Completes job.adapter from its settings taken together, and refuses those that cannot be.
void resolve_adapter(JobSpec& job);

// A sentence for each of those settings that changes nothing, or is not done to the letter.
std::vector<std::string> adapter_remarks(const JobSpec& job);

}  // namespace xlaunch
