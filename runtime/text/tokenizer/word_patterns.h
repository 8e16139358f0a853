#pragma once

#include <optional>
#include <string_view>

#include "runtime/text/tokenizer/pattern.h"

namespace xlaunch::tokenizer {

inline constexpr std::string_view gpt2_regex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Splitting into words would take most of a tokenizer's time in a regex engine, so the patterns of
// GPT-2, Llama 3 and Qwen are written out as code. Empty for any other.
std::optional<Pattern> find_word_scanner(std::string_view regex);

}  // namespace xlaunch::tokenizer
