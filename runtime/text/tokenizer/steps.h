#pragma once

#include <string>
#include <vector>

#include "runtime/text/tokenizer/component.h"
#include "runtime/text/tokenizer/pattern.h"
#include "runtime/text/tokenizer/piece.h"

namespace xlaunch::tokenizer {

std::vector<Step> read_normalizers(const Component& root);

struct PreTokenizers {
  std::vector<Step> steps;
  // The last step would spell each word's bytes. That is left to the caller, whose cache of words
  // mostly spares it the work.
  bool spell_bytes_last = false;
};

PreTokenizers read_pre_tokenizers(const Component& root);

Step replace_step(Pattern pattern, std::string content);

// A sink that runs a piece through `steps`, which must outlive it, and then into `last`.
Sink chain(const std::vector<Step>& steps, Sink last);

}  // namespace xlaunch::tokenizer
