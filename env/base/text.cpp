#include "env/base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch {
namespace {

bool is_surrogate(char32_t code_point) {
  return code_point >= 0xD800 && code_point <= 0xDFFF;
}

std::string from_utf16(std::string_view bytes, bool big_endian, const fs::path& path) {
  const auto unit_at = [&](size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code_point = at + 1 < bytes.size() ? unit_at(at) : 0xDFFF;
    if (code_point >> 10 == 0x36 && at + 3 < bytes.size() && unit_at(at + 2) >> 10 == 0x37) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit_at(at) & 0x3FF));
    }
    if (is_surrogate(code_point)) {
      refuse("{}:{}: broken UTF-16; save the file as UTF-8", path.string(),
             1 + std::ranges::count(text, '\n'));
    }
    append_utf8(text, code_point);
  }
  return text;
}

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
  return decode_text(read_file(path, limit_bytes), path);
}

std::string decode_text(std::string text, const fs::path& path) {
  const bool has_two = text.size() >= 2;
  if (text.starts_with("\xFF\xFE") || (has_two && text[0] != 0 && text[1] == 0)) {
    text = from_utf16(text, false, path);
  } else if (text.starts_with("\xFE\xFF") || (has_two && text[0] == 0 && text[1] != 0)) {
    text = from_utf16(text, true, path);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (const auto at = find_invalid_utf8(text)) {
    refuse("{}:{}: byte 0x{:02X} is not UTF-8; save the file as UTF-8", path.string(),
           1 + std::ranges::count(std::string_view(text).substr(0, *at), '\n'),
           static_cast<unsigned char>(text[*at]));
  }
  return text;
}

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  constexpr std::array<char32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    if (lead < 0x80) {
      ++at;
      continue;
    }
    const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead > 0xF4 || at + length > text.size()) return at;
    char32_t code_point = lead & (0x7F >> length);
    for (size_t i = 1; i < length; ++i) {
      if ((text[at + i] & 0xC0) != 0x80) return at;
      code_point = code_point << 6 | (text[at + i] & 0x3F);
    }
    if (code_point < smallest[length] || code_point > 0x10FFFF || is_surrogate(code_point)) {
      return at;
    }
    at += length;
  }
  return std::nullopt;
}

void append_utf8(std::string& text, char32_t code_point) {
  constexpr std::array<unsigned, 4> leads{0x00, 0xC0, 0xE0, 0xF0};
  const int tail = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  text += static_cast<char>(leads[tail] | code_point >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3F));
  }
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
