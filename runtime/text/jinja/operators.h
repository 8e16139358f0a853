#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/text/jinja/sandbox.h"

// Python's operators, with Jinja's rules for what is undefined.
namespace xlaunch::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  unequal,
  less,
  at_most,
  greater,
  at_least,
  within,
  not_within,
};

// Python's name for its type.
std::string_view type_name(const Value& value);

// Each fails for a value of another kind, with its own message if that is undefined.
const Value& need_defined(const Value& value);
const Value& need_defined(Value&& value) = delete;
const std::string& need_string(const Value& value);
int64_t need_whole(const Value& value);
double need_number(const Value& value);
// Python's int().
int64_t truncate(double number);

bool is_true(const Value& value);
bool are_equal(const Value& left, const Value& right);
std::partial_ordering compare(const Value& left, const Value& right);
// For `equal` and the operators after it.
bool holds(Operator op, const Value& left, const Value& right);
// For those before.
Value apply(Operator op, const Value& left, const Value& right);

// `value.name` tries a method first, and `value[key]` an item. What is not there is undefined.
Value get_attribute(Sandbox& sandbox, const Value& value, std::string_view name);
Value get_item(Sandbox& sandbox, const Value& value, const Value& key);
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

// A list of what a loop over the value would see.
Value items_of(const Value& value);
int64_t length_of(const Value& value);

const Value* find_entry(const Value::Dict& entries, const Value& key);
void set_entry(Value::Dict& entries, Value key, Value value);

}  // namespace xlaunch::jinja
