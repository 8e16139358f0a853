#pragma once

#include <c10/core/Event.h>

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "env/worker/heartbeat.h"

namespace xlaunch {

// Tells the heartbeat whether this rank's device waits for its peers. The host cannot: it only
// queues a collective and the wait for it, and later blocks in whatever call finds the queue full.
// So events mark both in the device's streams, and a thread looks at how far the device has come.
class DeviceWatch {
 public:
  // Says whether a collective is complete, without waiting for it.
  using Probe = std::function<bool()>;

  DeviceWatch(c10::Device device, Heartbeat& heartbeat,
              std::chrono::milliseconds interval = std::chrono::milliseconds(100));

  // For a collective that has just been queued behind the current stream's work. It is watched for
  // as long as the result lives.
  std::shared_ptr<const Probe> follow(Probe is_complete);
  // Runs `wait`, which holds the current stream until a collective is complete.
  void bracket(const std::function<void()>& wait);

 private:
  // From when `begun` is reached until the probe says so, the device needs its peers.
  struct Flight {
    c10::Event begun;
    std::weak_ptr<const Probe> is_complete;
  };
  // From when `begun` is reached until `over` is, a stream stands still for them.
  struct Stall {
    c10::Event begun;
    c10::Event over;
  };

  c10::Event mark() const;
  void watch(const std::stop_token& stop);
  void look();

  c10::Device device_;
  Heartbeat& heartbeat_;
  std::chrono::milliseconds interval_;

  std::mutex mutex_;
  std::list<Flight> new_flights_;
  std::list<Stall> new_stalls_;

  // The thread's own, so that the training thread never waits for its calls to the driver.
  std::list<Flight> flights_;
  std::list<Stall> stalls_;
  DeviceState state_ = DeviceState::detached;
  std::jthread thread_{[this](const std::stop_token& stop) { watch(stop); }};
};

}  // namespace xlaunch
