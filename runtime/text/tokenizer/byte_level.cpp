#include "runtime/text/tokenizer/byte_level.h"

#include <algorithm>
#include <array>

#include "env/base/text.h"
#include "runtime/text/unicode.h"

namespace xlaunch::tokenizer {
namespace {

// Printable Latin-1 stands for itself, and the other bytes take the code points from 256 on.
const std::array<std::string, 256> spellings = [] {
  std::array<std::string, 256> table;
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    append_utf8(table[byte], printable ? byte : spare++);
  }
  return table;
}();

}  // namespace

std::string_view spelling_of_byte(unsigned char byte) {
  return spellings[byte];
}

void spell_bytes(Piece piece, Rewritten& spelled) {
  spelled.text.clear();
  spelled.marks.clear();
  for (size_t i = 0; i < piece.text.size(); ++i) {
    for (const char c : spelling_of_byte(piece.text[i])) {
      spelled.text += c;
      spelled.marks += piece.marks[i];
    }
  }
}

std::string spelled_bytes(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const std::string_view character = spelling.substr(at, unicode::at(spelling, at).bytes);
    const auto* found = std::ranges::find(spellings, character);
    if (found == spellings.end()) {
      bytes += character;
    } else {
      bytes += static_cast<char>(found - spellings.begin());
    }
    at += character.size();
  }
  return bytes;
}

}  // namespace xlaunch::tokenizer
