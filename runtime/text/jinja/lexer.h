#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/sandbox.h"

namespace xlaunch::jinja {

struct Token {
  enum class Kind { text, begin_print, begin_tag, end_tag, name, symbol, literal, end };

  Kind kind = Kind::end;
  std::string text;
  Value value;  // a literal's
  int line = 0;
};

// Drops comments and applies the rules for white space. The last token is an `end`.
std::vector<Token> tokenize(std::string_view source, Dialect dialect);

}  // namespace xlaunch::jinja
