#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// What lies between the separators, empty pieces included. An empty text has none.
template <class Piece = std::string_view>
std::vector<Piece> pieces(std::string_view text, char separator) {
  std::vector<Piece> found;
  for (const auto piece : std::views::split(text, separator)) {
    found.emplace_back(piece.begin(), piece.end());
  }
  return found;
}

// Whether `word` is one of the `words`, which spaces separate.
inline bool is_listed(std::string_view word, std::string_view words) {
  return std::ranges::count(pieces(words, ' '), word) > 0;
}

// "1 rank", "2,048 ranks"
inline std::string count_text(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

inline bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// By its spelling alone; a name such as 127.example.org is not.
inline bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") &&
          host.find_first_not_of("0123456789.") == std::string_view::npos);
}

}  // namespace xlaunch
