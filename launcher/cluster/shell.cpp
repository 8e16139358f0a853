#include "launcher/cluster/shell.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "env/base/visible.h"

namespace xlaunch {

bool is_plain_word(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
  });
}

std::string quote_for_shell(std::string_view word) {
  if (is_plain_word(word)) return std::string(word);
  const bool escapes = word.find('\n') != std::string_view::npos || visible(word) != word;
  const auto is_unprintable = [](unsigned char c) { return c < ' ' || c > '~'; };
  std::string quoted = escapes ? "$'" : "'";
  for (const char c : word) {
    if (c == '\n') {
      quoted += "\\n";
    } else if (escapes && (is_unprintable(c) || c == '\\' || c == '\'')) {
      quoted += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      quoted += c == '\'' ? std::string_view("'\\''") : std::string_view(&c, 1);
    }
  }
  return quoted + "'";
}

}  // namespace xlaunch
