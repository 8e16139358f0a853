#pragma once

#include <string>

#include "runtime/job/settings/inputs.h"

namespace xlaunch {

// "2 examples cut to max_length, losing 30 tokens, 12 of them from 1 answer"
std::string describe(const Cut& cut);

}  // namespace xlaunch
