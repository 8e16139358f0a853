#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace xlaunch {

namespace jinja {
class Object;
}

// An immutable value with Python's types: what a row holds, and what a template computes with.
// Copies share their content.
class Value {
 public:
  enum class Type : uint8_t { undefined, none, boolean, integer, real, string, list, dict, object };
  // Python types that are stored alike and behave a little differently.
  enum class Flavor : uint8_t { plain, markup, tuple, generator };
  using List = std::vector<Value>;
  using Dict = std::vector<std::pair<Value, Value>>;  // in the order of insertion

  Value() = default;
  // `why` is the message for a template that goes on to compute with it.
  static Value undefined(std::string why);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  static Value string(std::string text, Flavor flavor = Flavor::plain);
  static Value list(List items, Flavor flavor = Flavor::plain);
  // The keys differ from each other.
  static Value dict(Dict entries);
  // The rendering that made `object` owns it.
  static Value object(jinja::Object* object);

  Type type() const { return type_; }
  Flavor flavor() const { return flavor_; }
  bool is(Type type) const { return type_ == type; }
  bool is_missing() const { return is(Type::undefined) || is(Type::none); }
  // As in Python, a boolean counts as a whole number.
  bool is_whole() const { return is(Type::integer) || is(Type::boolean); }
  bool is_number() const { return is_whole() || is(Type::real); }

  // Each needs a value of its type.
  int64_t as_integer() const { return integer_; }
  double as_real() const { return is(Type::real) ? real_ : static_cast<double>(integer_); }
  const std::string& as_string() const { return *static_cast<const std::string*>(content_.get()); }
  const List& as_list() const { return *static_cast<const List*>(content_.get()); }
  const Dict& as_dict() const { return *static_cast<const Dict*>(content_.get()); }
  jinja::Object& as_object() const { return *object_; }
  std::string_view why_undefined() const;

  // Null unless this is a dict with that key.
  const Value* find(std::string_view key) const;

  // How deeply containers nest in this value.
  int depth() const { return depth_; }
  // About the bytes that this value would take if nothing in it were shared.
  int64_t weight() const;

 private:
  explicit Value(Type type, Flavor flavor = Flavor::plain) : type_(type), flavor_(flavor) {}
  void account_for(const Value& part);

  std::shared_ptr<const void> content_;
  union {
    int64_t integer_ = 0;  // a container's weight too
    double real_;
    jinja::Object* object_;
  };
  Type type_ = Type::undefined;
  Flavor flavor_ = Flavor::plain;
  int depth_ = 0;
};

// "a string", "a list", for messages about data.
std::string_view describe_type(const Value& value);

}  // namespace xlaunch
