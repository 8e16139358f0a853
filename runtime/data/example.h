#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/examples.h"

namespace xlaunch {

// One row, tokenized.
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // as many as ids
  Origin origin;
};

}  // namespace xlaunch
