#include "launcher/options/setting.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

constexpr size_t longest_quote = 80;
constexpr double longest_seconds = 1e8;

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

int Setting::to_int(int lowest, int highest) const {
  const auto number = parse_number<double>(value);
  if (number && *number >= lowest && *number <= highest && *number == std::floor(*number)) {
    return static_cast<int>(*number);
  }
  if (highest == std::numeric_limits<int>::max()) {
    reject(fmt::format("must be a whole number from {} up", lowest));
  }
  reject(fmt::format("must be a whole number from {} to {}", lowest, highest));
}

bool Setting::to_bool() const {
  const std::string word = to_lower(trim(value));
  for (const char* yes : {"true", "yes", "on", "y", "t"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "no", "off", "n", "f"}) {
    if (word == no) return false;
  }
  if (const auto number = parse_number<int>(word)) return *number != 0;
  reject("must be true or false");
}

Seconds Setting::to_seconds() const {
  const auto number = parse_number<double>(value);
  if (number && *number >= 0 && *number <= longest_seconds) return Seconds(*number);
  reject("must be a number of seconds, such as 30 or 0.5");
}

std::string Setting::to_choice(std::initializer_list<std::string_view> choices) const {
  const std::string word = to_lower(trim(value));
  for (const std::string_view choice : choices) {
    if (word == to_lower(choice)) return std::string(choice);
  }
  reject(fmt::format("must be one of {}", fmt::join(choices, ", ")));
}

std::string Setting::quoted() const {
  std::string shown = value.size() > longest_quote ? value.substr(0, longest_quote) + "..." : value;
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("{}={}", source, shown);
}

void Setting::reject(std::string_view complaint) const {
  refuse("{} {}", quoted(), complaint);
}

const Setting* find_setting(const Settings& settings, std::string_view name) {
  const auto found = settings.find(name);
  return found == settings.end() ? nullptr : &found->second;
}

bool is_switched_on(const Settings& settings, std::string_view name) {
  const Setting* setting = find_setting(settings, name);
  return setting != nullptr && setting->to_bool();
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

}  // namespace xlaunch
