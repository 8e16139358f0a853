#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/value.h"

namespace xlaunch {

struct ToolCall {
  std::string name;
  Value arguments;     // a dict
  Value::Dict fields;  // the others, such as id, for the template

  // In the form that transformers documents. Some templates need the arguments as JSON text.
  Value for_template(bool arguments_as_text) const;
};

// Appends one call or a list of them, each an object or its JSON text, nested as OpenAI's or flat.
void append_calls(std::vector<ToolCall>& calls, const Value& cell, std::string_view name);

// The list of tools in a cell, each as {"type": "function", "function": ...}.
Value read_tools(const Value& cell, std::string_view name);

}  // namespace xlaunch
