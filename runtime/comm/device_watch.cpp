#include "runtime/comm/device_watch.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <condition_variable>

#include "runtime/comm/streams.h"

namespace xlaunch {

DeviceWatch::DeviceWatch(c10::Device device, Heartbeat& heartbeat,
                         std::chrono::milliseconds interval)
    : device_(device), heartbeat_(heartbeat), interval_(interval) {}

std::shared_ptr<const DeviceWatch::Probe> DeviceWatch::follow(Probe is_complete) {
  auto probe = std::make_shared<const Probe>(std::move(is_complete));
  Flight flight{mark(), probe};
  const std::scoped_lock lock(mutex_);
  new_flights_.push_back(std::move(flight));
  return probe;
}

void DeviceWatch::bracket(const std::function<void()>& wait) {
  c10::Event begun = mark();
  wait();
  Stall stall{std::move(begun), mark()};
  const std::scoped_lock lock(mutex_);
  new_stalls_.push_back(std::move(stall));
}

c10::Event DeviceWatch::mark() const {
  c10::Event event(device_.type());
  event.record(current_stream(device_));
  return event;
}

void DeviceWatch::watch(const std::stop_token& stop) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any woken;
  try {
    // A new thread would otherwise open a context on the machine's first GPU.
    const c10::DeviceGuard guard(device_);
    while (!woken.wait_for(lock, stop, interval_, [&] { return stop.stop_requested(); })) look();
  } catch (const c10::Error&) {
    // The device has failed, as the training thread's next call will report. It waits for nobody.
    heartbeat_.device_reached(DeviceState::computing);
  }
}

void DeviceWatch::look() {
  {
    const std::scoped_lock lock(mutex_);
    flights_.splice(flights_.end(), new_flights_);
    stalls_.splice(stalls_.end(), new_stalls_);
  }
  const size_t ended = flights_.remove_if([](const Flight& flight) {
    const auto is_complete = flight.is_complete.lock();
    return !is_complete || (*is_complete)();
  }) + stalls_.remove_if([](const Stall& stall) { return stall.over.query(); });

  const auto has_begun = [](const auto& entry) { return entry.begun.query(); };
  DeviceState state = DeviceState::computing;
  if (flights_.empty() && stalls_.empty()) {
    state = DeviceState::detached;
  } else if (std::ranges::any_of(flights_, has_begun) || std::ranges::any_of(stalls_, has_begun)) {
    state = DeviceState::waiting;
  }
  // Only movement is a beat, so this thread cannot hide a hang.
  if (std::exchange(state_, state) != state || ended > 0) heartbeat_.device_reached(state);
}

}  // namespace xlaunch
