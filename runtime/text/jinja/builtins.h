#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/text/jinja/sandbox.h"

namespace xlaunch::jinja {

// A call of a builtin, with the arguments put in the order of its parameters.
struct Call {
  Sandbox& sandbox;
  const Value& subject;
  Arguments& arguments;

  // Undefined if it was not given.
  const Value& operator[](size_t index) const;
  int64_t whole_or(size_t index, int64_t fallback) const;
};

// A filter, a test, a method or a global function.
struct Builtin {
  std::string_view name;
  // Their names with spaces between, or "*" to get the arguments as they were given.
  std::string_view parameters;
  Value (*function)(const Call&);

  Value call(Sandbox& sandbox, const Value& subject, Arguments& arguments) const;
};

using Builtins = std::span<const Builtin>;

Builtins scalar_filters();
Builtins sequence_filters();

// Null if there is none.
const Builtin* find_builtin(Builtins table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);

// A method bound to `value`, or an object's attribute.
std::optional<Value> find_attribute(Sandbox& sandbox, const Value& value, std::string_view name);
std::optional<Value> find_global(Sandbox& sandbox, std::string_view name);

Value make_function(Sandbox& sandbox, std::function<Value(Arguments&)> function);
Value bind_builtin(Sandbox& sandbox, const Builtin& builtin, Value subject);

// A dict's entries, as a list of tuples.
Value::List pairs_of(const Value::Dict& entries);
// What is between the items is checked against the limit on a value's size.
std::string join_texts(const Value::List& items, std::string_view separator);

}  // namespace xlaunch::jinja
