#include "env/base/text.h"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <cctype>
#include <cmath>
#include <codecvt>
#include <cstdlib>
#include <iterator>
#include <numeric>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch {
namespace {

namespace utf = boost::nowide::utf;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    size_t diagonal = std::exchange(row[0], i + 1);
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (a[i] != b[j])});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

std::string read_text(const fs::path& path, size_t limit_bytes) {
  const std::string bytes = read_file(path, limit_bytes);
  refuse_binary(bytes, path.native());
  require_utf8(bytes, path.native());
  return std::string(without_byte_order_mark(bytes));
}

void refuse_binary(std::string_view start, std::string_view file) {
  // Only the first four bytes are checked, because a row of data may hold a zero byte.
  if (start.substr(0, 4).find('\0') == std::string_view::npos) return;
  refuse("{}:1: has a zero byte, as UTF-16 and binary files do; save the file as UTF-8", file);
}

void require_utf8(std::string_view text, std::string_view file, int64_t first_line) {
  const auto at = find_invalid_utf8(text);
  if (!at) return;
  refuse("{}:{}: byte 0x{:02X} is not UTF-8; save the file as UTF-8", file,
         first_line + std::ranges::count(text.substr(0, *at), '\n'),
         static_cast<unsigned char>(text[*at]));
}

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (const char* next = text.begin(); next != text.end();) {
    const size_t at = next - text.begin();
    if (!utf::is_valid_codepoint(utf::utf_traits<char>::decode(next, text.end()))) return at;
  }
  return std::nullopt;
}

std::string_view without_byte_order_mark(std::string_view text) {
  static const std::codecvt_utf8<char32_t, 0x10FFFF, std::consume_header> decoder;
  std::mbstate_t state{};
  // Asked for no characters, the decoder consumes the mark and nothing else.
  return text.substr(decoder.length(state, text.begin(), text.end(), 0));
}

std::optional<char32_t> take_character(std::string_view& text) {
  const char* next = text.begin();
  const char32_t code_point = utf::utf_traits<char>::decode(next, text.end());
  const bool is_valid = utf::is_valid_codepoint(code_point);
  text.remove_prefix(is_valid ? next - text.begin() : 1);
  return is_valid ? std::optional(code_point) : std::nullopt;
}

void append_utf8(std::string& text, char32_t code_point) {
  utf::utf_traits<char>::encode(code_point, std::back_inserter(text));
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::optional<std::string> closest_word(std::string_view word,
                                        const std::vector<std::string>& candidates) {
  constexpr size_t longest_word = 200;
  if (word.size() > longest_word) return std::nullopt;
  const std::string lower = to_lower(word);
  std::optional<std::string> best;
  size_t best_distance = 2 + word.size() / 4;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(lower, to_lower(candidate));
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string format_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TiB", bytes / 1024);
}

std::string format_duration(std::chrono::duration<double> duration) {
  if (duration.count() < 9.95) return fmt::format("{:.1f} s", duration.count());
  const auto seconds = std::llround(duration.count());
  if (seconds < 60) return fmt::format("{} s", seconds);
  if (seconds < 3600) return fmt::format("{} min {:02} s", seconds / 60, seconds % 60);
  return fmt::format("{} h {:02} min", seconds / 3600, seconds / 60 % 60);
}

std::optional<std::string> get_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || trim(value).empty()) return std::nullopt;
  return value;
}

}  // namespace xlaunch
