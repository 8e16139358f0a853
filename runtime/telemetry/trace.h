#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "env/worker/span.h"

namespace xlaunch {

// One rank's spans, in the order in which they began.
struct Trace {
  // Seconds since the trace started.
  struct Stretch {
    double begin = 0;
    double end = 0;
  };

  struct Entry {
    SpanLabel label;
    // The number of spans around it.
    size_t depth = 0;
    Stretch host;
    // When the device did the span's work. On a CPU this equals `host`.
    Stretch device;
  };

  std::deque<Entry> spans;
  int64_t spans_left_out = 0;
  bool has_device_times = false;
};

// A file in the Trace Event Format is this opening, each rank's events in turn, and the closing.
inline constexpr std::string_view trace_opening =
    R"({"otherData":{"format_version":1},"displayTimeUnit":"ms","traceEvents":[)";
inline constexpr std::string_view trace_closing = "\n]}\n";
std::string trace_events(const Trace& trace, int64_t rank, const std::string& host);

// A table of where the time went, by the spans' names. A span's time leaves out that of the
// spans inside it.
std::string summarize(const Trace& trace, int64_t updates);

}  // namespace xlaunch
