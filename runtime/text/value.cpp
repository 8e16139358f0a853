#include "runtime/text/value.h"

#include <algorithm>
#include <array>

namespace xlaunch {

Value Value::undefined(std::string why) {
  Value value;
  value.content_ = std::make_shared<const std::string>(std::move(why));
  return value;
}

Value Value::none() {
  return Value(Type::none);
}

Value Value::boolean(bool value) {
  Value result(Type::boolean);
  result.integer_ = value;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Type::integer);
  result.integer_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Type::real);
  result.real_ = value;
  return result;
}

Value Value::string(std::string text, Flavor flavor) {
  Value value(Type::string, flavor);
  value.content_ = std::make_shared<const std::string>(std::move(text));
  return value;
}

Value Value::list(List items, Flavor flavor) {
  Value value(Type::list, flavor);
  for (const Value& item : items) value.account_for(item);
  value.content_ = std::make_shared<const List>(std::move(items));
  return value;
}

Value Value::dict(Dict entries) {
  Value value(Type::dict);
  for (const auto& [key, item] : entries) {
    value.account_for(key);
    value.account_for(item);
  }
  value.content_ = std::make_shared<const Dict>(std::move(entries));
  return value;
}

Value Value::object(jinja::Object* object) {
  Value value(Type::object);
  value.object_ = object;
  return value;
}

void Value::account_for(const Value& part) {
  integer_ += part.weight();
  depth_ = std::max(depth_, part.depth_ + 1);
}

int64_t Value::weight() const {
  constexpr int64_t own = sizeof(Value);
  if (is(Type::string)) return own + std::ssize(as_string());
  return is(Type::list) || is(Type::dict) ? own + integer_ : own;
}

std::string_view Value::why_undefined() const {
  return content_ ? std::string_view(as_string()) : "a value is undefined";
}

const Value* Value::find(std::string_view key) const {
  if (!is(Type::dict)) return nullptr;
  for (const auto& [name, item] : as_dict()) {
    if (name.is(Type::string) && name.as_string() == key) return &item;
  }
  return nullptr;
}

std::string_view describe_type(const Value& value) {
  constexpr std::array<std::string_view, 9> names{"missing",  "null",      "a boolean",
                                                  "a number", "a decimal", "a string",
                                                  "a list",   "an object", "a function"};
  return names[static_cast<size_t>(value.type())];
}

}  // namespace xlaunch
