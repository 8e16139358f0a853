#pragma once

#include <optional>

namespace xlaunch {

// Times the work of a device that runs behind the host, by marks in its queue.
class DeviceClock {
 public:
  virtual ~DeviceClock() = default;

  virtual void mark() = 0;
  // Takes the oldest mark if the device has reached it, and gives the seconds since the mark
  // before, or 0 for the first. Never waits.
  virtual std::optional<double> take() = 0;
  // Waits for the device to reach every mark.
  virtual void drain() = 0;
};

}  // namespace xlaunch
