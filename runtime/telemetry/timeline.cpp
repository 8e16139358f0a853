#include "runtime/telemetry/timeline.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace xlaunch {

namespace {

// Bounds the memory, and a device's events, in an update of very many micro-batches.
constexpr size_t marks_between_settling = 1024;

}  // namespace

double Timeline::steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Timeline::Timeline(std::unique_ptr<DeviceClock> device, std::function<double()> now)
    : device_(std::move(device)), now_(std::move(now)), settled_seconds_(now_()) {
  mark(untraced, false);
  Span::accountant = this;
}

Timeline::~Timeline() {
  Span::accountant = Span::tracer = nullptr;
}

Times Timeline::take() {
  mark(untraced, false);
  settle();
  return std::exchange(times_, {});
}

void Timeline::start_trace(size_t most_spans) {
  trace_ = {.has_device_times = device_ != nullptr};
  most_spans_ = most_spans;
  trace_start_ = now_();
  Span::tracer = this;
}

Trace Timeline::finish_trace() {
  Span::tracer = nullptr;
  if (device_) device_->drain();
  settle();
  return std::exchange(trace_, {});
}

void Timeline::open(const SpanLabel& label) {
  const Activity outer = frames_.back().activity;
  const bool is_kept = outer == Activity::evaluation || outer == Activity::saving;
  Frame frame{.activity = is_kept ? outer : label.activity.value_or(outer)};
  if (Span::tracer != nullptr && trace_.spans.size() == most_spans_) {
    ++trace_.spans_left_out;
  } else if (Span::tracer != nullptr) {
    frame.span = trace_.spans.size();
    trace_.spans.push_back({.label = label, .depth = frames_.size() - 1});
  }
  frames_.push_back(frame);
  if (frame.activity == outer && frame.span == untraced) return;
  if (marks_.size() >= marks_between_settling) settle();
  mark(frame.span, true);
}

void Timeline::close() noexcept {
  const Frame frame = frames_.back();
  frames_.pop_back();
  if (frame.activity == frames_.back().activity && frame.span == untraced) return;
  try {
    mark(frame.span, false);
  } catch (const std::exception&) {
    // The device has failed. Its next use throws too, where that can be reported.
    return;
  }
}

void Timeline::mark(size_t span, bool begins) {
  const double host_seconds = now_();
  if (device_) device_->mark();
  marks_.push_back({host_seconds, frames_.back().activity, span, begins});
}

void Timeline::settle() {
  for (; !marks_.empty(); marks_.pop_front()) {
    const Mark& next = marks_.front();
    const std::optional<double> elapsed = device_ ? device_->take() : 0.0;
    if (!elapsed) return;
    // The device cannot reach a mark before the host queues it. That bound aligns the two clocks.
    const double seconds = std::max(settled_seconds_ + *elapsed, next.host_seconds);
    times_[settled_activity_] += seconds - settled_seconds_;
    settled_seconds_ = seconds;
    settled_activity_ = next.following;
    if (next.span == untraced) continue;
    Trace::Entry& span = trace_.spans[next.span];
    (next.begins ? span.host.begin : span.host.end) = next.host_seconds - trace_start_;
    (next.begins ? span.device.begin : span.device.end) = seconds - trace_start_;
  }
}

}  // namespace xlaunch
