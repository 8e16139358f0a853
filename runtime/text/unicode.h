#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// All text here is valid UTF-8, and offsets lie between characters.
namespace xlaunch::unicode {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;
};

inline bool is_continuation(char byte) {
  return (byte & 0xC0) == 0x80;
}

inline Character at(std::string_view text, size_t offset) {
  const auto lead = static_cast<unsigned char>(text[offset]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  char32_t code = lead & (0x7F >> bytes);
  for (size_t i = 1; i < bytes; ++i) code = code << 6 | (text[offset + i] & 0x3F);
  return {code, bytes};
}

inline Character before(std::string_view text, size_t offset) {
  do {
    --offset;
  } while (is_continuation(text[offset]));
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
