#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/value.h"

namespace xlaunch::tokenizer {

// An object in tokenizer.json. Its accessors refuse a field that is absent or of another type.
class Component {
 public:
  // `role` says what it is in messages: "normalizer".
  Component(const Value& json, std::string_view role);

  // The field `role`, with any Sequence in it flattened; `list_name` is where one keeps its parts.
  std::vector<Component> sequence(std::string_view role, std::string_view list_name) const;

  bool has(std::string_view name) const;
  const Value& field(std::string_view name, Value::Type type) const;
  Component child(std::string_view name) const;
  const Value::List& list(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  std::string text_or(std::string_view name, std::string_view fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  const std::string& type() const { return text("type"); }

  [[noreturn]] void refuse_unsupported(std::string_view what) const;

 private:
  const Value* json_;
  std::string_view role_;
};

// Refuses anything but a plausible id.
int32_t token_id(const Value& value);

}  // namespace xlaunch::tokenizer
