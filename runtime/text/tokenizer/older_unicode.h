#pragma once

#include <string>
#include <string_view>

#include "runtime/text/unicode.h"

// The tokenizers library normalizes and finds punctuation with tables from about Unicode 9, and
// models were trained that way. These give its answers, for characters up to Unicode 17.
namespace xlaunch::tokenizer::older_unicode {

bool is_punctuation(char32_t code);
std::string normalize(std::string_view text, unicode::NormalForm form);

}  // namespace xlaunch::tokenizer::older_unicode
