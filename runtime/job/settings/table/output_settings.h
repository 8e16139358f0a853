#pragma once

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table for what a run writes, and when.
SettingGroup output_settings(OutputSpec& output);

}  // namespace xlaunch
