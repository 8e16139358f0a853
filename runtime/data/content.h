#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <variant>

#include "runtime/data/value.h"
#include "runtime/spec/data_spec.h"

namespace xlaunch {

// Text that needs no chat template.
struct PlainText {
  std::string text;
  size_t learnt_from = 0;  // an offset in `text`
};

struct Conversation {
  Value::List messages;
  // The assistant's turns from this message on are learnt. Empty: every token is.
  std::optional<size_t> learnt_from;
  // More variables for the template, such as `tools`.
  Value::Dict variables;
};

// What a row says, whichever format it is in.
using Content = std::variant<PlainText, Conversation>;

// Recognises the format by the row's columns. Alpaca rows become conversations if the model has a
// chat template, and otherwise get Alpaca's own prompt.
Content read_content(const Value& row, const DataSpec& spec, bool has_chat_template);

}  // namespace xlaunch
