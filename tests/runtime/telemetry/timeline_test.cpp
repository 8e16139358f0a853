#include "runtime/telemetry/timeline.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <thread>
#include <vector>

namespace xlaunch {
namespace {

// A device that works through its queue at its own pace, on the host's clock.
struct Device {
  double now = 0;
  double busy_until = 0;
  int waits = 0;

  void queue(double seconds) { busy_until = std::max(busy_until, now) + seconds; }
};

class QueueClock final : public DeviceClock {
 public:
  explicit QueueClock(Device& device) : device_(device) {}

  void mark() override { reached_.push_back(std::max(device_.busy_until, device_.now)); }
  std::optional<double> take() override {
    if (reached_.at(taken_) > device_.now) return std::nullopt;
    ++taken_;
    return taken_ == 1 ? 0 : reached_[taken_ - 1] - reached_[taken_ - 2];
  }
  void drain() override {
    ++device_.waits;
    device_.now = std::max(device_.now, device_.busy_until);
  }

 private:
  Device& device_;
  std::vector<double> reached_;
  size_t taken_ = 0;
};

TEST_CASE("each moment counts once, for the innermost activity") {
  double now = 0;
  Timeline timeline(nullptr, [&] { return now; });
  now += 1;
  for (const Activity outer : {Activity::backward, Activity::evaluation}) {
    const Span span(outer);
    now += 2;
    const Span kernel("linear");
    now += 4;
    const Span inner(Activity::communication);
    std::thread([&] {
      const Span elsewhere(Activity::saving);
      now += 8;
    }).join();
  }
  const Times times = timeline.take();
  CHECK(times[Activity::other] == 1);
  CHECK(times[Activity::backward] == 6);
  CHECK(times[Activity::communication] == 8);
  CHECK(times[Activity::evaluation] == 14);
  CHECK(times.total() == now);
  CHECK(timeline.take().total() == 0);
}

TEST_CASE("a device's time goes to the work that it did, and the host never waits for it") {
  Device device;
  Timeline timeline(std::make_unique<QueueClock>(device), [&] { return device.now; });
  const auto spend = [&](Activity activity, double on_host, double on_device) {
    const Span span(activity);
    device.queue(on_device);
    device.now += on_host;
  };
  spend(Activity::data, 1, 0);
  spend(Activity::forward, 1, 10);
  // Hidden behind the forward pass.
  spend(Activity::data, 3, 0);
  spend(Activity::backward, 1, 20);
  device.now = device.busy_until;
  spend(Activity::optimizer, 1, 5);

  const Times times = timeline.take();
  CHECK(times[Activity::data] == 1);
  CHECK(times[Activity::forward] == 10);
  CHECK(times[Activity::backward] == 20);
  CHECK(times.total() == 31);
  device.now += 4;
  CHECK(timeline.take()[Activity::optimizer] == 5);
  CHECK(device.waits == 0);

  timeline.start_trace(10);
  spend(Activity::forward, 1, 10);
  spend(Activity::backward, 1, 20);
  const Trace trace = timeline.finish_trace();
  CHECK(trace.spans.at(1).host.begin == 1);
  CHECK(trace.spans.at(1).device.begin == 10);
  CHECK(trace.spans.at(1).device.end == 30);
  CHECK(device.waits == 1);
}

TEST_CASE("a full trace ends the spans that it began, and the accounts go on") {
  double now = 0;
  Timeline timeline(nullptr, [&] { return now; });
  timeline.start_trace(3);
  {
    const Span update("update");
    for (int i = 0; i < 5000; ++i) {
      const Span span(Activity::forward);
      ++now;
    }
  }
  const Trace trace = timeline.finish_trace();
  CHECK(trace.spans.size() == 3);
  CHECK(trace.spans_left_out == 4998);
  CHECK(trace.spans.front().host.end == 5000);
  CHECK(timeline.take()[Activity::forward] == 5000);
}

}  // namespace
}  // namespace xlaunch
