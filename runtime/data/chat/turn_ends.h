#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/chat/tokenizer_files.h"

namespace xlaunch {

// The tokens with which the chat template ends the assistant's last turn: that of an answer, and
// then that of a tool call if it is another. Empty without a template, or if it writes none.
std::vector<int32_t> turn_ends(const TokenizerFiles& files);

}  // namespace xlaunch
