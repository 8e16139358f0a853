#include <catch2/catch_test_macros.hpp>
#include <cstddef>

#include "env/worker/heartbeat_file.h"
#include "launcher/monitor/watchdog.h"
#include "tests/support/scratch.h"

namespace xlaunch {

namespace {

Pulse pulse_of(uint32_t open_waits, DeviceState device, size_t bytes = sizeof(HeartbeatRecord)) {
  const HeartbeatRecord record{.version = HeartbeatRecord::current_version,
                               .step = 7,
                               .open_waits = open_waits,
                               .device_state = static_cast<uint32_t>(device)};
  const test::Scratch scratch;
  return read_pulse(scratch.write("heartbeat", {reinterpret_cast<const char*>(&record), bytes}));
}

}  // namespace

TEST_CASE("a rank's device, while it has work, decides whether the rank waits for its peers") {
  CHECK(pulse_of(0, DeviceState::waiting).waiting);
  CHECK_FALSE(pulse_of(1, DeviceState::computing).waiting);
  CHECK(pulse_of(1, DeviceState::detached).waiting);
  CHECK_FALSE(pulse_of(0, DeviceState::detached).waiting);
}

TEST_CASE("a heartbeat record that ends before the device's state is still read") {
  const Pulse pulse = pulse_of(1, DeviceState::computing, offsetof(HeartbeatRecord, device_state));
  CHECK(pulse.step == 7);
  CHECK(pulse.waiting);
}

}  // namespace xlaunch
