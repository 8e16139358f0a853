#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/value.h"

// How rows say which of their parts are learnt.
namespace xlaunch {

struct Passage {
  std::string text;
  bool is_learnt = true;
};

// True or false, also as 1 and 0 or as text. Empty for anything else.
std::optional<bool> truth_of(const Value& cell);

// The mark of a message or of a part of one: OpenAI's `weight`, axolotl's `train`, LLaMA-Factory's
// `loss_weight` or ms-swift's `loss`. Refuses a weight other than 0 and 1.
std::optional<bool> read_mark(const Value& object);

// Divides `text` by axolotl's ranges of characters. What no range covers is not learnt.
std::vector<Passage> divide_by_ranges(std::string_view text, const Value& ranges,
                                      std::string_view name);

}  // namespace xlaunch
