#include "launcher/watch/wording.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "env/base/text.h"
#include "env/base/visible.h"

namespace xlaunch {

namespace {

constexpr char32_t replacement = U'\ufffd';
constexpr double largest_exact = 1e15;

bool is_showable(double value) {
  return std::abs(value) < largest_exact;
}

}  // namespace

std::string printable(std::string_view text, bool keeps_lines) {
  std::string result;
  while (!text.empty()) {
    char32_t code = take_character(text).value_or(replacement);
    if (code == '\t' || code == '\r' || (code == '\n' && !keeps_lines)) code = ' ';
    append_utf8(result, code != '\n' && steers_terminal(code) ? replacement : code);
  }
  return result;
}

std::string rate_text(double value) {
  if (!is_showable(value)) return "-";
  if (value >= 99.95 || value == 0) return fmt::to_string(fmt::group_digits(std::llround(value)));
  return fmt::format("{:.{}f}", value, value < 1 ? 2 : 1);
}

std::string loss_text(double value) {
  if (!std::isfinite(value)) return "-";
  const double size = std::abs(value);
  return size == 0 || (size >= 1e-3 && size < 1e3) ? fmt::format("{:.4f}", value)
                                                   : fmt::format("{:.2e}", value);
}

std::string percent_text(double share) {
  if (!is_showable(share)) return "-";
  return fmt::format("{:.{}f}%", 100 * share, share >= 0.0005 && share < 0.0095 ? 1 : 0);
}

std::string duration_text(double seconds) {
  if (!is_showable(seconds)) return "-";
  const int64_t hours = std::llround(seconds / 3600);
  if (hours >= 48) return fmt::format("{} d {:02} h", hours / 24, hours % 24);
  if (seconds > 0 && seconds < 0.095) return fmt::format("{:.2g} ms", 1e3 * seconds);
  return format_duration(std::chrono::duration<double>(seconds));
}

std::string bytes_text(double bytes) {
  return std::isfinite(bytes) && bytes > 0 ? format_bytes(bytes) : "-";
}

std::string unit_text(WorkUnit unit) {
  return to_lower(unit_title(unit));
}

std::string unit_title(WorkUnit unit) {
  return std::array{"Tokens", "Samples", "Steps"}.at(static_cast<size_t>(unit));
}

std::string layout_text(const Start& job) {
  if (job.hosts.empty()) return "";
  std::string text = count_text(std::ssize(job.hosts), "rank");
  if (job.nodes > 1) text += " on " + count_text(job.nodes, "node");
  const std::string split = job.tensor_size > 1 ? fmt::format("tp {}", job.tensor_size) : "";
  const std::string spread = job.expert_size > 1 ? fmt::format("ep {}", job.expert_size) : "";
  const std::string team = job.context_size > 1 ? fmt::format("cp {}", job.context_size) : "";
  for (const std::string& part : {job.device == "cpu" ? "CPU" : job.device, job.strategy, split,
                                  spread, team, job.precision}) {
    if (!part.empty()) text += ", " + part;
  }
  return text;
}

}  // namespace xlaunch
