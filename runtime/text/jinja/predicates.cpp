// Jinja's tests: what may follow `is`.

#include <map>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch::jinja {
namespace {

template <Type... Types>
Value has_type(const Call& call) {
  return Value::boolean((call.subject.is(Types) || ...));
}

template <Operator Op>
Value relation(const Call& call) {
  return Value::boolean(holds(Op, call.subject, call[0]));
}

template <bool Wanted>
Value is_exactly(const Call& call) {
  return Value::boolean(call.subject.is(Type::boolean) && is_true(call.subject) == Wanted);
}

Value leaves(const Value& number, const Value& divisor, int64_t rest) {
  return Value::boolean(are_equal(apply(Operator::modulo, number, divisor), Value::integer(rest)));
}

Value is_iterable(const Call& call) {
  return has_type<Type::undefined, Type::string, Type::list, Type::dict>(call);
}

Value is_sequence(const Call& call) {
  return call.subject.flavor() == Flavor::generator ? Value::boolean(false) : is_iterable(call);
}

Value is_callable(const Call& call) {
  const Value& value = call.subject;
  return Value::boolean(value.is(Type::undefined) ||
                        (value.is(Type::object) && value.as_object().is_callable()));
}

Value is_same(const Call& call) {
  const Value& a = call.subject;
  const Value& b = call[0];
  if (a.type() != b.type()) return Value::boolean(false);
  if (a.is(Type::list)) return Value::boolean(&a.as_list() == &b.as_list());
  if (a.is(Type::dict)) return Value::boolean(&a.as_dict() == &b.as_dict());
  return Value::boolean(are_equal(a, b));
}

template <bool Upper>
Value is_in_case(const Call& call) {
  const std::string text = to_text(call.subject);
  return Value::boolean((upper(text) == text) == Upper && (lower(text) == text) != Upper);
}

}  // namespace

const Builtin* find_test(std::string_view name) {
  using C = const Call&;
  static const std::map<std::string_view, std::string_view> synonyms{
      {"==", "eq"}, {"equalto", "eq"}, {"!=", "ne"},          {"<", "lt"}, {"lessthan", "lt"},
      {"<=", "le"}, {">", "gt"},       {"greaterthan", "gt"}, {">=", "ge"}};
  static const std::vector<Builtin> table{
      {"boolean", "", has_type<Type::boolean>},
      {"callable", "", is_callable},
      {"defined", "", [](C c) { return Value::boolean(!c.subject.is(Type::undefined)); }},
      {"divisibleby", "num", [](C c) { return leaves(c.subject, c[0], 0); }},
      {"eq", "other", relation<Operator::equal>},
      {"escaped", "", [](C c) { return Value::boolean(c.subject.flavor() == Flavor::markup); }},
      {"even", "", [](C c) { return leaves(c.subject, Value::integer(2), 0); }},
      {"false", "", is_exactly<false>},
      {"filter", "",
       [](C c) { return Value::boolean(find_filter(to_text(c.subject)) != nullptr); }},
      {"float", "", has_type<Type::real>},
      {"ge", "other", relation<Operator::at_least>},
      {"gt", "other", relation<Operator::greater>},
      {"in", "seq", relation<Operator::within>},
      {"integer", "", has_type<Type::integer>},
      {"iterable", "", is_iterable},
      {"le", "other", relation<Operator::at_most>},
      {"lower", "", is_in_case<false>},
      {"lt", "other", relation<Operator::less>},
      {"mapping", "", has_type<Type::dict>},
      {"ne", "other", relation<Operator::unequal>},
      {"none", "", has_type<Type::none>},
      {"number", "", has_type<Type::boolean, Type::integer, Type::real>},
      {"odd", "", [](C c) { return leaves(c.subject, Value::integer(2), 1); }},
      {"sameas", "other", is_same},
      {"sequence", "", is_sequence},
      {"string", "", has_type<Type::string>},
      {"test", "", [](C c) { return Value::boolean(find_test(to_text(c.subject)) != nullptr); }},
      {"true", "", is_exactly<true>},
      {"undefined", "", has_type<Type::undefined>},
      {"upper", "", is_in_case<true>},
  };
  const auto synonym = synonyms.find(name);
  return find_builtin(table, synonym == synonyms.end() ? name : synonym->second);
}

}  // namespace xlaunch::jinja
