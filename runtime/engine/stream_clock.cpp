#include "runtime/engine/stream_clock.h"

#include <c10/core/Event.h>

#include <deque>
#include <vector>

#include "runtime/comm/streams.h"

namespace xlaunch {

namespace {

class StreamClock final : public DeviceClock {
 public:
  explicit StreamClock(c10::Device device) : stream_(current_stream(device)) {}

  void mark() override {
    // Only the back end's own kind of event is timed.
    if (spare_.empty()) spare_.emplace_back(stream_.device_type(), c10::EventFlag::BACKEND_DEFAULT);
    spare_.back().record(stream_);
    queued_.push_back(std::move(spare_.back()));
    spare_.pop_back();
  }

  std::optional<double> take() override {
    if (!queued_.front().query()) return std::nullopt;
    const double milliseconds = taken_ ? taken_->elapsedTime(queued_.front()) : 0;
    if (taken_) spare_.push_back(std::move(*taken_));
    taken_.emplace(std::move(queued_.front()));
    queued_.pop_front();
    return milliseconds / 1e3;
  }

  void drain() override {
    if (!queued_.empty()) queued_.back().synchronize();
  }

 private:
  c10::Stream stream_;
  std::deque<c10::Event> queued_;
  std::optional<c10::Event> taken_;
  std::vector<c10::Event> spare_;
};

}  // namespace

std::unique_ptr<DeviceClock> make_stream_clock(c10::Device device) {
  return std::make_unique<StreamClock>(device);
}

}  // namespace xlaunch
