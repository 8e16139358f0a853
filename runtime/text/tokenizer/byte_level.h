#pragma once

#include <string>
#include <string_view>

#include "runtime/text/tokenizer/steps.h"

// A byte-level vocabulary spells each byte as one printable character.
namespace xlaunch::tokenizer {

std::string_view spelling_of_byte(unsigned char byte);

// Replaces the content of `spelled`.
void spell_bytes(Piece piece, Rewritten& spelled);

// The reverse. A character that stands for no byte is kept.
std::string spelled_bytes(std::string_view spelling);

}  // namespace xlaunch::tokenizer
