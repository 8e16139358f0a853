#pragma once

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table for the size and number of updates.
SettingGroup batch_settings(JobSpec& job);

}  // namespace xlaunch
