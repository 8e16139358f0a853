#pragma once

#include <boost/nowide/utf/utf.hpp>
#include <cstddef>
#include <string>
#include <string_view>

// All text here is valid UTF-8, and offsets lie between characters.
namespace xlaunch::unicode {

using Utf8 = boost::nowide::utf::utf_traits<char>;

struct Character {
  char32_t code = 0;
  size_t bytes = 0;
};

inline Character at(std::string_view text, size_t offset) {
  const char* end = text.data() + offset;
  const char32_t code = Utf8::decode_valid(end);
  return {code, end - text.data() - offset};
}

inline Character before(std::string_view text, size_t offset) {
  do {
    --offset;
  } while (Utf8::is_trail(text[offset]));
  return at(text, offset);
}

// The end of the run of characters from `offset` on that pass `test`.
template <class Test>
size_t skip(std::string_view text, size_t offset, Test test) {
  while (offset < text.size()) {
    const Character next = at(text, offset);
    if (!test(next.code)) break;
    offset += next.bytes;
  }
  return offset;
}

// The start of such a run that ends at `offset`.
template <class Test>
size_t skip_back(std::string_view text, size_t offset, Test test) {
  while (offset > 0) {
    const Character previous = before(text, offset);
    if (!test(previous.code)) break;
    offset -= previous.bytes;
  }
  return offset;
}

size_t length(std::string_view text);
bool is_ascii(std::string_view text);

// The White_Space property.
bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_number(char32_t code);
bool is_decimal(char32_t code);
bool is_punctuation(char32_t code);
// A letter, a mark, a digit or a connector such as the underscore.
bool is_word(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
// Neither a control, a separator other than the space, nor unassigned.
bool is_printable(char32_t code);

void append_upper(std::string& text, char32_t code);
void append_lower(std::string& text, char32_t code);
void append_title(std::string& text, char32_t code);

struct NormalForm {
  bool compose = false;
  bool compatibility = false;
};

std::string normalize(std::string_view text, NormalForm form);

}  // namespace xlaunch::unicode
