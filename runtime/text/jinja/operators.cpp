#include "runtime/text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch::jinja {
namespace {

[[noreturn]] void mismatch(std::string_view action, const Value& left, const Value& right) {
  error("cannot {} {} and {}", action, type_name(need_defined(left)),
        type_name(need_defined(right)));
}

bool are_sequences_of_one_type(const Value& left, const Value& right) {
  return left.is(Type::list) && right.is(Type::list) && left.flavor() == right.flavor() &&
         left.flavor() != Flavor::generator;
}

bool contains(const Value& container, const Value& item) {
  switch (container.type()) {
    case Type::undefined: return false;
    case Type::string:
      return find_text(container.as_string(), need_string(item)) != std::string::npos;
    case Type::dict: return find_entry(container.as_dict(), item) != nullptr;
    case Type::list:
      return std::ranges::any_of(container.as_list(),
                                 [&](auto& one) { return are_equal(one, item); });
    default: error("cannot look for something in {}", type_name(container));
  }
}

int64_t whole_power(int64_t base, int64_t exponent, bool& overflow) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) overflow |= __builtin_mul_overflow(result, base, &result);
    if (exponent > 1) overflow |= __builtin_mul_overflow(base, base, &base);
  }
  return result;
}

int64_t whole_arithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  switch (op) {
    case Operator::add: overflow = __builtin_add_overflow(a, b, &result); break;
    case Operator::subtract: overflow = __builtin_sub_overflow(a, b, &result); break;
    case Operator::multiply: overflow = __builtin_mul_overflow(a, b, &result); break;
    case Operator::power: result = whole_power(a, b, overflow); break;
    default:
      if (b == -1) return op == Operator::modulo ? 0 : whole_arithmetic(Operator::subtract, 0, a);
      // Python rounds the quotient down.
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      result = op == Operator::modulo ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
  }
  if (overflow) error("a whole number needs more than 64 bits");
  return result;
}

double real_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::multiply: return a * b;
    case Operator::divide: return a / b;
    case Operator::power: return std::pow(a, b);
    default:
      double rest = std::fmod(a, b);
      if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
      return op == Operator::modulo ? std::copysign(rest, b) : std::round((a - rest) / b);
  }
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const bool divides = op >= Operator::divide && op <= Operator::modulo;
  const bool inverts = op == Operator::power && right.as_real() < 0;
  if ((divides && right.as_real() == 0) || (inverts && left.as_real() == 0)) {
    error("division by zero");
  }
  if (left.is_whole() && right.is_whole() && op != Operator::divide && !inverts) {
    return Value::integer(whole_arithmetic(op, left.as_integer(), right.as_integer()));
  }
  return Value::real(real_arithmetic(op, left.as_real(), right.as_real()));
}

Value joined(const Value& left, const Value& right) {
  if (left.is(Type::string) && right.is(Type::string)) {
    if (left.flavor() == Flavor::plain && right.flavor() == Flavor::plain) {
      return Value::string(left.as_string() + right.as_string());
    }
    return Value::string(escape(left).as_string() + escape(right).as_string(), Flavor::markup);
  }
  if (!are_sequences_of_one_type(left, right)) mismatch("add", left, right);
  Value::List items = left.as_list();
  items.insert(items.end(), right.as_list().begin(), right.as_list().end());
  return Value::list(std::move(items), left.flavor());
}

Value repeated(const Value& sequence, const Value& count) {
  if (!count.is_whole() || !(sequence.is(Type::string) || sequence.is(Type::list))) {
    mismatch("multiply", sequence, count);
  }
  if (sequence.is(Type::string)) {
    return Value::string(repeat(sequence.as_string(), count.as_integer()), sequence.flavor());
  }
  const Value::List& once = sequence.as_list();
  require_room(static_cast<double>(once.size() * sizeof(Value)) * count.as_real());
  Value::List items;
  for (int64_t i = 0; i < count.as_integer() && !once.empty(); ++i) {
    items.insert(items.end(), once.begin(), once.end());
  }
  return Value::list(std::move(items), sequence.flavor());
}

}  // namespace

std::string_view type_name(const Value& value) {
  if (value.is(Type::object)) return value.as_object().type_name();
  if (value.flavor() == Flavor::tuple) return "tuple";
  if (value.flavor() == Flavor::generator) return "generator";
  constexpr std::array<std::string_view, 8> names{"Undefined", "None", "bool", "int",
                                                  "float",     "str",  "list", "dict"};
  return names[static_cast<size_t>(value.type())];
}

const Value& need_defined(const Value& value) {
  if (value.is(Type::undefined)) error("{}", value.why_undefined());
  return value;
}

const std::string& need_string(const Value& value) {
  if (!need_defined(value).is(Type::string)) error("expected str, found {}", type_name(value));
  return value.as_string();
}

int64_t need_whole(const Value& value) {
  if (!need_defined(value).is_whole()) error("expected int, found {}", type_name(value));
  return value.as_integer();
}

double need_number(const Value& value) {
  if (!need_defined(value).is_number()) error("expected a number, found {}", type_name(value));
  return value.as_real();
}

int64_t truncate(double number) {
  if (std::isnan(number) || std::abs(number) >= 0x1p63) error("{} does not fit in 64 bits", number);
  return static_cast<int64_t>(number);
}

bool is_true(const Value& value) {
  switch (value.type()) {
    case Type::undefined:
    case Type::none: return false;
    case Type::string: return !value.as_string().empty();
    case Type::list: return !value.as_list().empty() || value.flavor() == Flavor::generator;
    case Type::dict: return !value.as_dict().empty();
    case Type::object: return true;
    default: return value.as_real() != 0;
  }
}

bool are_equal(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return compare(left, right) == 0;
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Type::string: return left.as_string() == right.as_string();
    case Type::object: return &left.as_object() == &right.as_object();
    case Type::list:
      return are_sequences_of_one_type(left, right) &&
             std::ranges::equal(left.as_list(), right.as_list(), are_equal);
    case Type::dict:
      return left.as_dict().size() == right.as_dict().size() &&
             std::ranges::equal(left.as_dict(), right.as_dict(), [&](auto& entry, auto& beside) {
               const Value* other = are_equal(entry.first, beside.first)
                                        ? &beside.second
                                        : find_entry(right.as_dict(), entry.first);
               return other != nullptr && are_equal(entry.second, *other);
             });
    default: return true;
  }
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.is_whole() && right.is_whole()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is(Type::string) && right.is(Type::string)) {
    return left.as_string() <=> right.as_string();
  }
  if (!are_sequences_of_one_type(left, right)) mismatch("order", left, right);
  const Value::List& a = left.as_list();
  const Value::List& b = right.as_list();
  const auto [in_a, in_b] = std::ranges::mismatch(a, b, are_equal);
  if (in_a == a.end() || in_b == b.end()) return a.size() <=> b.size();
  return compare(*in_a, *in_b);
}

bool holds(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::equal: return are_equal(left, right);
    case Operator::unequal: return !are_equal(left, right);
    case Operator::less: return compare(left, right) < 0;
    case Operator::at_most: return compare(left, right) <= 0;
    case Operator::greater: return compare(left, right) > 0;
    case Operator::at_least: return compare(left, right) >= 0;
    default: return contains(right, left) == (op == Operator::within);
  }
}

Value apply(Operator op, const Value& left, const Value& right) {
  if (op == Operator::concatenate) return Value::string(to_text(left) + to_text(right));
  if (left.is_number() && right.is_number()) return arithmetic(op, left, right);
  if (op == Operator::add) return joined(left, right);
  if (op == Operator::multiply) {
    return left.is_whole() ? repeated(right, left) : repeated(left, right);
  }
  if (op == Operator::modulo && left.is(Type::string)) {
    return Value::string(format_percent(left.as_string(), right));
  }
  mismatch("compute with", left, right);
}

}  // namespace xlaunch::jinja
