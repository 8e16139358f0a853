#pragma once

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table for how the work is spread over ranks and memory.
SettingGroup layout_settings(JobSpec& job);

}  // namespace xlaunch
