#pragma once

#include <string>
#include <vector>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table that choose an objective and tune it.
std::vector<SettingGroup> objective_settings(ObjectiveSpec& objective);

// Gives the job its objective's defaults, and refuses settings that belong to another.
void resolve_objective(JobSpec& job);

// "dpo (sigmoid loss, beta 0.1)"
std::string describe(const ObjectiveSpec& objective);

}  // namespace xlaunch
