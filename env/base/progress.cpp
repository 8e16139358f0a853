#include "env/base/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "env/base/text.h"
#include "env/base/visible.h"

namespace xlaunch {
namespace {

using namespace std::chrono_literals;

constexpr auto redraw_interval = 100ms;
constexpr auto plain_interval = 10s;
constexpr int default_columns = 80;
constexpr int widest_bar = 30;

void show(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

std::optional<int> terminal_columns() {
  if (get_variable("TERM") == "dumb") return std::nullopt;
  if (::isatty(STDERR_FILENO) != 0) {
    winsize size{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    return size.ws_col > 0 ? size.ws_col : default_columns;
  }
  const auto relayed = get_variable(terminal_columns_variable);
  if (!relayed) return std::nullopt;
  int columns = default_columns;
  std::from_chars(relayed->data(), relayed->data() + relayed->size(), columns);
  return std::max(columns, 2);
}

ProgressBar::ProgressBar(std::string label, double total, double done)
    : label_(std::move(label)), total_(total), first_done_(done) {
  label_ = visible(label_);
}

void ProgressBar::update(double done, std::string_view detail, bool important) {
  const auto now = Clock::now();
  if (!important && now - shown_ < (columns_ ? redraw_interval : plain_interval)) return;
  shown_ = now;

  const double fraction = total_ > 0 ? std::clamp(done / total_, 0.0, 1.0) : 0;
  std::string status = fmt::format("{:3.0f}%  {}", 100 * fraction, visible(detail));
  if (done > first_done_ && done < total_) {
    const auto left = (now - start_) * (total_ - done) / (done - first_done_);
    status += fmt::format("  {} left", format_duration(left));
  }
  if (!columns_) return show(fmt::format("{} {}\n", label_, status));

  const int room = *columns_ - static_cast<int>(label_.size() + status.size()) - 5;
  const int width = std::clamp(room, 0, widest_bar);
  const std::string filled(static_cast<size_t>(fraction * width), '=');
  const std::string bar = width > 0 ? fmt::format("[{:<{}}] ", filled, width) : "";
  const std::string line = fmt::format("{} {}{}", label_, bar, status);
  show(fmt::format("\r{:.{}}\033[K", line, *columns_ - 1));
  drawn_ = true;
}

void ProgressBar::clear() {
  if (drawn_) show("\r\033[K");
  drawn_ = false;
}

}  // namespace xlaunch
