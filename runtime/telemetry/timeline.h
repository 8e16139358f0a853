#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/telemetry/sample.h"
#include "runtime/telemetry/trace.h"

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

// Listens to this thread's spans while it lives: always to add up the time of each activity, and
// on request to keep a trace. With a DeviceClock the times are the device's: an activity lasts from
// when the device reaches its first piece of work until it reaches the next activity's.
class Timeline final : private SpanSink {
 public:
  // `now` gives the host's time in seconds.
  explicit Timeline(std::unique_ptr<DeviceClock> device = nullptr,
                    std::function<double()> now = steady_seconds);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline() override;

  // The time since the last call, as far as the device has come. Never waits.
  Times take();

  // Both are called while no span is open. Spans past `most_spans` are left out.
  void start_trace(size_t most_spans);
  // Waits for the device.
  Trace finish_trace();

  static double steady_seconds();

 private:
  static constexpr size_t untraced = -1;

  struct Frame {
    Activity activity = Activity::other;
    size_t span = untraced;
  };

  // A moment at which a frame begins or ends.
  struct Mark {
    double host_seconds = 0;
    Activity following = Activity::other;
    size_t span = untraced;
    bool begins = false;
  };

  void open(const SpanLabel& label) override;
  void close() noexcept override;
  void mark(size_t span, bool begins);
  void settle();

  std::unique_ptr<DeviceClock> device_;
  std::function<double()> now_;
  std::vector<Frame> frames_{1};
  std::deque<Mark> marks_;
  // The last mark that was settled: when it was reached, and what has gone on since.
  double settled_seconds_;
  Activity settled_activity_ = Activity::other;
  Times times_;

  Trace trace_;
  size_t most_spans_ = 0;
  double trace_start_ = 0;
};

}  // namespace xlaunch
