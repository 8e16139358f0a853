#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace xlaunch {

// What a run records beyond what every run does.
struct WatchSpec {
  bool profile = false;
  std::optional<int64_t> profile_from;  // empty: the first update of this start
  int64_t profile_steps = 0;
  bool tensorboard = false;
  std::string logging_dir;  // empty: inside the output folder
};

}  // namespace xlaunch
