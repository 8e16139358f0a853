#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace xlaunch {

enum class Phase { starting, loading, forward, backward, optimizer, evaluating, saving, finishing };

// What a device is doing with the work that the host has queued for it.
enum class DeviceState {
  // Nothing that involves peers is left in its queue.
  detached,
  // It has yet to reach the next point at which it needs its peers.
  computing,
  waiting
};

// How a native worker tells its launcher that it makes progress. Every call takes nanoseconds, and
// comes from the training loop itself: a beat from a helper thread would outlive a hung step.
// Under another launcher the calls do nothing.
class Heartbeat {
 public:
  Heartbeat();
  // For code that runs in a Python program, which the probe follows instead: the calls do nothing.
  struct Silent {};
  explicit Heartbeat(Silent silent);
  ~Heartbeat();

  // Progress: the worker has reached `phase` of update `step`, or has moved on within it.
  void enter(Phase phase, int64_t step);
  // Brackets a wait for peers, which sets a stuck rank apart from those that wait for it.
  void begin_wait();
  void end_wait();
  // Progress: the device has moved on to `state`. This call alone may come from another thread.
  void device_reached(DeviceState state);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Hands a dying worker's one-line message to the launcher, which prints the job's first failure
// once. `caused_by_peer` marks a broken collective, which is never the root cause if another
// failure is known. False if no launcher will print it, and the worker should.
bool report_failure(std::string_view message, bool caused_by_peer);

}  // namespace xlaunch
