#pragma once

#include <limits>
#include <string>
#include <vector>

#include "launcher/watch/condition.h"

namespace xlaunch {

struct Display {
  int columns = 100;
  int rows = std::numeric_limits<int>::max();
  bool color = false;
  bool unicode = true;
};

// The lines of `xlaunch top`, which fit the display. Narrow ones lose columns of the table, and
// short ones the ranks that compute least.
std::vector<std::string> draw_top(const Run& run, const Condition& condition,
                                  const Display& display);

}  // namespace xlaunch
