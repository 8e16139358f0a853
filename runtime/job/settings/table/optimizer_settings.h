#pragma once

#include <optional>
#include <string>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table for the optimizer with its schedule, and for Muon.
SettingGroup optimizer_settings(JobSpec& job);
SettingGroup muon_settings(MuonSpec& muon);

// Completes job.optimizer from its settings taken together, and refuses those that cannot be.
void resolve_optimizer(JobSpec& job);

// A sentence, if the optimizer that `optim` names is not run to the letter.
std::optional<std::string> optimizer_remark(const JobSpec& job);

}  // namespace xlaunch
