#include "env/base/visible.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

std::string escaped(std::string_view character) {
  if (character == "\n") return "\\n";
  if (character == "\r") return "\\r";
  if (character == "\t") return "\\t";
  unsigned code = static_cast<unsigned char>(character.front());
  if (code < ' ') return fmt::format("\\x{:02x}", code);
  // JSON holds these raw, and knows only this way to write them.
  if (character.size() > 1) code &= 0x7FU >> character.size();
  for (const unsigned char byte : character.substr(1)) code = code << 6 | (byte & 0x3FU);
  return fmt::format("\\u{:04x}", code);
}

}  // namespace

bool steers_terminal(std::string_view character) {
  return character < " " || (character >= "\x7f" && character < "\u00a0") ||
         (character >= "\xe2\x80\xa8" && character <= "\xe2\x80\xae") ||
         (character >= "\xe2\x81\xa6" && character <= "\xe2\x81\xa9");
}

std::string visible(std::string_view text, Breaks breaks) {
  std::string shown;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    const std::string_view character = text.substr(0, std::max(std::countl_one(lead), 1));
    if (find_invalid_utf8(character)) {
      shown += fmt::format("\\x{:02x}", lead);
      text.remove_prefix(1);
      continue;
    }
    const bool is_layout =
        breaks == Breaks::all ? lead == '\n' || lead == '\t' : text.starts_with("\n  ");
    if (is_layout || !steers_terminal(character)) {
      shown += character;
    } else {
      shown += escaped(character);
    }
    text.remove_prefix(character.size());
  }
  return shown;
}

void print_result(std::string_view text) {
  print_verbatim(visible(text, Breaks::all));
}

void print_path(std::string_view path) {
  print_verbatim((::isatty(STDOUT_FILENO) != 0 ? visible(path) : std::string(path)) + "\n");
}

void print_verbatim(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_with_errno("cannot write to standard output");
  }
}

}  // namespace xlaunch
