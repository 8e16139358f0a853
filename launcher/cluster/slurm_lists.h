#pragma once

#include <string>
#include <vector>

#include "runtime/job/settings/setting.h"

namespace xlaunch {

// Both refuse a malformed list, and one of more than `node_limit` entries.

// "a[08-10],b" is a08, a09, a10 and b. Several brackets in one name multiply.
std::vector<std::string> expand_hosts(const Setting& list);

// "2(x3),1" is 2, 2, 2 and 1.
std::vector<int> expand_counts(const Setting& list);

}  // namespace xlaunch
