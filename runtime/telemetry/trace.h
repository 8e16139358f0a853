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
    // When its work was done, which on a CPU is the same.
    Stretch device;
  };

  std::deque<Entry> spans;
  int64_t spans_left_out = 0;
  bool has_device_times = false;
};

// A file in the Trace Event Format is these two around every rank's events, in the order of ranks.
inline constexpr std::string_view trace_opening =
    R"({"otherData":{"format_version":1},"displayTimeUnit":"ms","traceEvents":[)";
inline constexpr std::string_view trace_closing = "\n]}\n";
std::string trace_events(const Trace& trace, int64_t rank, const std::string& host);

// A table of where the time went, by the spans' names. Time inside another span counts for that.
std::string summarize(const Trace& trace, int64_t updates);

}  // namespace xlaunch
