#include "env/base/visible.h"

#include <unistd.h>

#include <cstdint>
#include <cstdio>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

std::string escaped(uint32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  // JSON may hold the characters from 0x7F on unescaped, and knows only \u to escape them.
  return code < ' ' ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
}

}  // namespace

bool steers_terminal(char32_t code) {
  return code < ' ' || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string visible(std::string_view text, Breaks breaks) {
  std::string shown;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const bool is_layout =
        breaks == Breaks::all ? byte == '\n' || byte == '\t' : text.starts_with("\n  ");
    const auto code = take_character(text);
    if (!code) {
      shown += fmt::format("\\x{:02x}", byte);
    } else if (is_layout || !steers_terminal(*code)) {
      append_utf8(shown, *code);
    } else {
      shown += escaped(*code);
    }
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

bool wants_color(int descriptor) {
  return ::isatty(descriptor) != 0 && !get_variable("NO_COLOR") && get_variable("TERM") != "dumb";
}

}  // namespace xlaunch
