#pragma once

#include <cstdint>
#include <vector>

namespace xlaunch {

// One row, tokenized.
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // as many as ids
  bool truncated = false;
};

}  // namespace xlaunch
