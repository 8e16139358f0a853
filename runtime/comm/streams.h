#pragma once

#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

namespace xlaunch {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

// A stream that runs beside the current one. Empty on a device without streams.
inline std::optional<c10::Stream> side_stream(c10::Device device) {
  const c10::Stream other = c10::impl::VirtualGuardImpl(device.type()).getNewStream(device);
  return other != current_stream(device) ? std::optional(other) : std::nullopt;
}

}  // namespace xlaunch
