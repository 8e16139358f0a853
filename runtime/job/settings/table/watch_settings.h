#pragma once

#include <string>
#include <string_view>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of the settings table for the profile and TensorBoard.
SettingGroup watch_settings(WatchSpec& watch);
SettingGroup push_settings(PushSpec& push);

// A value of report_to, which may be a list in any of the Trainer's spellings.
struct Loggers {
  explicit Loggers(std::string_view text);

  // Those that are implemented, between spaces.
  std::string known;
  // Those that xlaunch does not write to, between commas.
  std::string others;
};

}  // namespace xlaunch
