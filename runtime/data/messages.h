#pragma once

#include <string>
#include <string_view>

#include "runtime/data/value.h"

namespace xlaunch {

// Appends a column's messages as chat templates expect them: dicts with `role` and a string as
// `content`, and without null fields. Takes ShareGPT's `from` and `value` too.
void append_messages(Value::List& messages, const Value& column, std::string_view name);

Value make_message(std::string role, std::string content);

// For a message from either of the above.
bool is_assistant(const Value& message);

}  // namespace xlaunch
