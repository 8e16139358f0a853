#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "env/worker/heartbeat.h"

namespace xlaunch {

// Names a file, one for each worker and attempt. Any program beats by touching it; a Heartbeat maps
// it and writes a HeartbeatRecord.
inline constexpr const char* heartbeat_file_variable = "XLAUNCH_HEARTBEAT_FILE";

// A user's program may outlive the launcher it was built with: only append, and raise the version
// for any other change.
struct HeartbeatRecord {
  static constexpr uint32_t current_version = 1;

  uint32_t version;  // 0 until a Heartbeat has mapped the file
  uint32_t phase;
  int64_t step;
  uint64_t beats;
  uint32_t open_waits;
  uint32_t caused_by_peer;
  std::array<char, 2016> failure;  // ends with a zero byte
  uint32_t device_state;

  // While a GPU has collectives queued, its state decides, because the host's says little. The host
  // may be waiting on a collective that its own GPU has not reached, or be blocked in an unrelated
  // call while its GPU waits for peers.
  bool waits_for_peers() const {
    const auto device = static_cast<DeviceState>(device_state);
    return device == DeviceState::detached ? open_waits > 0 : device == DeviceState::waiting;
  }
};

std::string_view phase_name(Phase phase);

}  // namespace xlaunch
