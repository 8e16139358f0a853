#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

// A launcher on a terminal sets this to its width for workers whose standard error it relays.
inline constexpr const char* terminal_columns_variable = "XLAUNCH_TERMINAL_COLUMNS";

// The width of the terminal that standard error ends on, if it does.
std::optional<int> terminal_columns();

// Progress on standard error: one redrawn line on a terminal, else a plain line now and then.
class ProgressBar {
 public:
  using Clock = std::chrono::steady_clock;

  // `done` is what an earlier run finished; it does not count towards the estimate of time left.
  ProgressBar(std::string label, double total, double done = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  // Cheap to call often. `important` lines are never dropped off a terminal, however frequent.
  void update(double done, std::string_view detail, bool important = false);
  // Erases the bar, so that a message can take its line. The next update draws it again.
  void clear();

 private:
  std::string label_;
  double total_;
  double first_done_;
  std::optional<int> columns_ = terminal_columns();
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
  bool drawn_ = false;
};

}  // namespace xlaunch
