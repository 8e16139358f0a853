#pragma once

#include <span>

#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The flags of torchrun and `accelerate launch`, and xlaunch's own. Each row has one name.
std::span<const SettingRow> launch_flags();

}  // namespace xlaunch
