#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/text/jinja/sandbox.h"

// Values as text, exactly as Python writes them.
namespace xlaunch::jinja {

// str() and repr().
std::string to_text(const Value& value);
std::string to_repr(const Value& value);

// Escaped for HTML, unless it is markup already.
Value escape(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

// json.dumps().
std::string to_json(const Value& value, const JsonStyle& style = {});

// `format % values` and `format.format(*arguments)`.
std::string format_percent(std::string_view format, const Value& values);
std::string format_braces(Sandbox& sandbox, std::string_view format, const Arguments& arguments);

}  // namespace xlaunch::jinja
