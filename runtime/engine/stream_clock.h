#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "runtime/telemetry/timeline.h"

namespace xlaunch {

// Marks the stream that is current now, with the device's timed events.
std::unique_ptr<DeviceClock> make_stream_clock(c10::Device device);

}  // namespace xlaunch
