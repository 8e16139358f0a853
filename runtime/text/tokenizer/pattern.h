#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/text/tokenizer/component.h"
#include "runtime/text/unicode.h"

namespace xlaunch::tokenizer {

struct Match {
  size_t begin = 0;
  size_t end = 0;
};

// Finds the first match at or after an offset. Safe to share between threads.
using Pattern = std::function<std::optional<Match>(std::string_view text, size_t from)>;

// Oniguruma's syntax and Unicode tables, as in the tokenizers library.
Pattern regex_pattern(const std::string& regex);
Pattern literal_pattern(std::string literal);
// Each character that passes `test` is a match.
Pattern character_pattern(bool (*test)(char32_t));
// {"String": ...} or {"Regex": ...}
Pattern read_pattern(const Component& json);

// Calls `visit` with each match, left to right.
template <class Visit>
void for_each_match(const Pattern& pattern, std::string_view text, Visit visit) {
  std::optional<size_t> last_end;
  for (size_t from = 0; from <= text.size();) {
    const std::optional<Match> match = pattern(text, from);
    if (!match) return;
    if (match->begin == match->end && match->end == last_end) {
      from += from < text.size() ? unicode::at(text, from).bytes : 1;
      continue;
    }
    visit(*match);
    last_end = from = match->end;
  }
}

}  // namespace xlaunch::tokenizer
