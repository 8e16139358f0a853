#include "runtime/telemetry/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "env/base/json.h"

namespace xlaunch {

namespace {

constexpr size_t most_summary_rows = 24;

// Ends are rounded rather than lengths, so that a span stays inside the one around it.
int64_t nanoseconds(double seconds) {
  return std::llround(seconds * 1e9);
}

void append_event(std::string& text, const SpanLabel& label, Trace::Stretch stretch,
                  int64_t process, int64_t thread) {
  const auto out = std::back_inserter(text);
  const int64_t begin = nanoseconds(stretch.begin);
  const int64_t length = nanoseconds(stretch.end) - begin;
  fmt::format_to(out,
                 ",\n"
                 R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03})",
                 label.name, process, thread, begin / 1000, begin % 1000, length / 1000,
                 length % 1000);
  if (label.activity) fmt::format_to(out, R"(,"cat":"{}")", name_of(*label.activity));
  int arguments = 0;
  for (const auto& [name, value] : label.arguments) {
    if (name == nullptr) continue;
    fmt::format_to(out, R"({}"{}":{})", arguments++ == 0 ? R"(,"args":{)" : ",", name, value);
  }
  text += arguments > 0 ? "}}" : "}";
}

struct Total {
  int64_t calls = 0;
  double seconds = 0;
  double flop = 0;
};

std::map<std::string_view, Total> totals_by_name(const Trace& trace) {
  std::map<std::string_view, Total> totals;
  std::vector<Total*> around;
  for (const Trace::Entry& span : trace.spans) {
    const double seconds = span.device.end - span.device.begin;
    around.resize(span.depth);
    if (!around.empty()) around.back()->seconds -= seconds;
    Total& total = *around.emplace_back(&totals[span.label.name]);
    ++total.calls;
    total.seconds += seconds;
    total.flop += span.label.flop;
  }
  return totals;
}

}  // namespace

std::string trace_events(const Trace& trace, int64_t rank, const std::string& host) {
  // Viewers keep 0 for the kernel's idle task, and take a thread's number as unique in the file.
  const int64_t process = 2 * rank + 1;
  const auto name = [&](const char* what, int64_t thread, const std::string& text) {
    return Json{
        {"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", {{"name", text}}}}
        .dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::string text = rank == 0 ? "\n" : ",\n";
  text += name("process_name", process, fmt::format("rank {} on {}", rank, host));
  text += ",\n" + name("thread_name", process, "host");
  if (trace.has_device_times) text += ",\n" + name("thread_name", process + 1, "device");
  for (const Trace::Entry& span : trace.spans) {
    append_event(text, span.label, span.host, process, process);
    if (trace.has_device_times) append_event(text, span.label, span.device, process, process + 1);
  }
  return text;
}

std::string summarize(const Trace& trace, int64_t updates) {
  const auto totals = totals_by_name(trace);
  std::vector<std::pair<std::string_view, Total>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  double all_seconds = 0;
  for (const auto& row : rows) all_seconds += row.second.seconds;
  rows.resize(std::min(rows.size(), most_summary_rows));

  const auto count = static_cast<double>(updates);
  std::string text = fmt::format("  {:<26} {:>7} {:>10} {:>6} {:>8}\n", "per update", "calls",
                                 "own ms", "share", "GFLOP/s");
  for (const auto& [name, total] : rows) {
    text += fmt::format("  {:<26} {:>7.1f} {:>10.2f} {:>5.1f}%", name,
                        static_cast<double>(total.calls) / count, 1e3 * total.seconds / count,
                        100 * total.seconds / all_seconds);
    if (total.flop > 0) text += fmt::format(" {:>8.1f}", total.flop / total.seconds / 1e9);
    text += '\n';
  }
  return text;
}

}  // namespace xlaunch
