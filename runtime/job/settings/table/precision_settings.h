#pragma once

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table for number types and the loss scale.
SettingGroup precision_settings(JobSpec& job);

}  // namespace xlaunch
