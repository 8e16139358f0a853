#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "env/worker/heartbeat.h"

namespace xlaunch {

// What a worker's heartbeat file shows at one moment.
struct Pulse {
  // Changes with every beat; 0 before the first.
  uint64_t beats = 0;
  // Empty for a program that only touches the file; `beats` is then the time of the last touch.
  std::optional<Phase> phase;
  int64_t step = -1;
  bool waiting = false;
  // From report_failure.
  std::string failure;
  bool caused_by_peer = false;
};

// The file need not exist.
Pulse read_pulse(const std::filesystem::path& path);

// Makes the file, such that it shows no beat.
void create_heartbeat_file(const std::filesystem::path& path);

}  // namespace xlaunch
