#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/examples/examples.h"

namespace xlaunch {

// One sequence to learn from. A row of data gives one or more.
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // as many as ids
  Origin origin;
};

}  // namespace xlaunch
