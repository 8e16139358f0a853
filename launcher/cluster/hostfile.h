#pragma once

#include <string>
#include <vector>

#include "runtime/job/settings/setting.h"

namespace xlaunch {

struct HostSlots {
  // As ssh takes it, perhaps with "user@".
  std::string name;
  // In rising order. A worker runs on each, and slot N is the host's Nth visible GPU.
  std::vector<int> slots;
};

// The hosts of --hostfile, in its order, as far as --include or --exclude leave them.
std::vector<HostSlots> choose_hosts(const Settings& flags);

}  // namespace xlaunch
