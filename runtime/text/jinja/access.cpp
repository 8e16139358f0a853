// The operators that look inside a value.

#include <algorithm>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/unicode.h"

namespace xlaunch::jinja {
namespace {

Value absent(const Value& value, std::string_view key) {
  return Value::undefined(fmt::format("a {} has no {}", type_name(value), key));
}

bool is_indexable(const Value& value) {
  return value.is(Type::string) || (value.is(Type::list) && value.flavor() != Flavor::generator);
}

struct Positions {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

Positions slice_positions(int64_t size, const Value& start, const Value& stop,
                          const Value& stride) {
  const int64_t step =
      stride.is(Type::none) ? 1 : std::clamp(need_whole(stride), -size - 1, size + 1);
  if (step == 0) error("a slice's step cannot be zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Type::none)) return fallback;
    const int64_t index = need_whole(bound);
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t first = resolve(start, step > 0 ? lowest : highest);
  const int64_t end = resolve(stop, step > 0 ? highest : lowest);
  return {first, step, std::max<int64_t>(0, (end - first + step - (step > 0 ? 1 : -1)) / step)};
}

std::string pick_characters(std::string_view text, Positions positions) {
  std::string result;
  size_t offset = 0;
  int64_t index = 0;
  for (int64_t i = 0; i < positions.count; ++i) {
    const int64_t wanted = positions.first + i * positions.step;
    for (; index < wanted; ++index) offset += unicode::at(text, offset).bytes;
    for (; index > wanted; --index) offset -= unicode::before(text, offset).bytes;
    result += text.substr(offset, unicode::at(text, offset).bytes);
  }
  return result;
}

}  // namespace

Value get_attribute(Sandbox& sandbox, const Value& value, std::string_view name) {
  if (auto found = find_attribute(sandbox, need_defined(value), name)) return *found;
  const Value* item = value.find(name);
  return item != nullptr ? *item : absent(value, name);
}

Value get_item(Sandbox& sandbox, const Value& value, const Value& key) {
  if (need_defined(value).is(Type::dict)) {
    if (const Value* item = find_entry(value.as_dict(), key)) return *item;
  } else if (key.is_whole() && is_indexable(value)) {
    const int64_t size = length_of(value);
    const int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return value.is(Type::list)
                 ? value.as_list()[index]
                 : Value::string(pick_characters(value.as_string(), {index, 1, 1}));
    }
  }
  if (!key.is(Type::string)) {
    return absent(value, key.is_number() ? "item " + to_text(key) : "such item");
  }
  const auto found = find_attribute(sandbox, value, key.as_string());
  return found ? *found : absent(value, key.as_string());
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(need_defined(value))) error("cannot slice {}", type_name(value));
  const Positions positions = slice_positions(length_of(value), start, stop, step);
  if (value.is(Type::string)) {
    return Value::string(pick_characters(value.as_string(), positions), value.flavor());
  }
  Value::List items;
  for (int64_t i = 0; i < positions.count; ++i) {
    items.push_back(value.as_list()[positions.first + i * positions.step]);
  }
  return Value::list(std::move(items), value.flavor());
}

Value items_of(const Value& value) {
  if (value.is(Type::list)) return value;
  if (value.is(Type::string)) return string_list(characters(value.as_string()));
  Value::List keys;
  if (value.is(Type::dict)) {
    for (const auto& entry : value.as_dict()) keys.push_back(entry.first);
  } else if (!value.is(Type::undefined)) {
    error("cannot loop over {}", type_name(value));
  }
  return Value::list(std::move(keys));
}

int64_t length_of(const Value& value) {
  if (value.is(Type::undefined)) return 0;
  if (value.is(Type::dict)) return std::ssize(value.as_dict());
  if (!is_indexable(value)) error("{} has no length", type_name(value));
  return value.is(Type::list) ? std::ssize(value.as_list())
                              : static_cast<int64_t>(unicode::length(value.as_string()));
}

const Value* find_entry(const Value::Dict& entries, const Value& key) {
  for (const auto& [name, item] : entries) {
    if (are_equal(name, key)) return &item;
  }
  return nullptr;
}

void set_entry(Value::Dict& entries, Value key, Value value) {
  if (key.is(Type::dict) || (key.is(Type::list) && key.flavor() == Flavor::plain)) {
    error("a {} cannot be a key", type_name(key));
  }
  const auto found =
      std::ranges::find_if(entries, [&](auto& old) { return are_equal(old.first, key); });
  if (found == entries.end()) {
    entries.emplace_back(std::move(key), std::move(value));
  } else {
    found->second = std::move(value);
  }
}

}  // namespace xlaunch::jinja
