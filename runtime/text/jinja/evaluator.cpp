#include "runtime/text/jinja/evaluator.h"

#include <span>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"

namespace xlaunch::jinja {

using Kind = Expression::Kind;

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer.get()) {
    for (const auto& [known, value] : scope->variables) {
      if (known == name) return &value;
    }
  }
  return nullptr;
}

void Scope::set(std::string_view name, Value value) {
  for (auto& [known, old] : variables) {
    if (known != name) continue;
    old = std::move(value);
    return;
  }
  variables.emplace_back(name, std::move(value));
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  try {
    const Level level = descend();
    Value value = compute(expression, scope);
    sandbox_.step(value.weight());
    return value;
  } catch (Error& fault) {
    if (fault.line == 0) fault.line = expression.line;
    throw;
  }
}

Value Evaluator::compute(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case Kind::literal: return expression.value;
    case Kind::variable: return variable(expression.name, scope);
    case Kind::block_text: return *scope.find(block_text_variable);
    case Kind::attribute: return get_attribute(sandbox_, operand(0), expression.name);
    case Kind::call: return call(expression, scope);
    case Kind::builtin: return builtin(expression, scope);
    case Kind::negation: return Value::boolean(!is_true(operand(0)));
    case Kind::comparison: return Value::boolean(comparison(expression, scope));
    case Kind::subscript: {
      const Value object = operand(0);
      return get_item(sandbox_, object, operand(1));
    }
    case Kind::slice: {
      const Value::List parts{operand(0), operand(1), operand(2), operand(3)};
      return sandbox_.made(get_slice(parts[0], parts[1], parts[2], parts[3]));
    }
    case Kind::unary: {
      const Value number = operand(0);
      need_number(number);
      const int sign = expression.op == Operator::subtract ? -1 : 1;
      return apply(Operator::multiply, number, Value::integer(sign));
    }
    case Kind::binary: {
      const Value left = operand(0);
      const Value right = operand(1);
      check_use(left);
      check_use(right);
      return sandbox_.made(apply(expression.op, left, right));
    }
    case Kind::conjunction:
    case Kind::disjunction: {
      const Value left = operand(0);
      return is_true(left) == (expression.kind == Kind::conjunction) ? operand(1) : left;
    }
    case Kind::conditional:
      if (is_true(operand(1))) return operand(0);
      if (expression.operands.size() > 2) return operand(2);
      return dialect_ == Dialect::exact ? Value::string("")
                                        : Value::undefined("an inline if has no else");
    default: return sandbox_.made(collection(expression, scope));
  }
}

void Evaluator::check_use(const Value& value) const {
  if (dialect_ == Dialect::exact) need_defined(value);
}

Value Evaluator::variable(const std::string& name, const Scope& scope) {
  if (const Value* value = scope.find(name)) return *value;
  if (const auto global = find_global(sandbox_, name)) return *global;
  return Value::undefined(name + " is not defined");
}

Value Evaluator::collection(const Expression& expression, const Scope& scope) {
  Value::List items;
  for (const Expression& item : expression.operands) items.push_back(evaluate(item, scope));
  if (expression.kind != Kind::dict) {
    return Value::list(std::move(items),
                       expression.kind == Kind::tuple ? Flavor::tuple : Flavor::plain);
  }
  Value::Dict entries;
  for (size_t i = 0; i < items.size(); i += 2) {
    sandbox_.step(std::ssize(entries));
    set_entry(entries, items[i], items[i + 1]);
  }
  return Value::dict(std::move(entries));
}

bool Evaluator::comparison(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    if (!holds(link.op, left, right)) return false;
    left = std::move(right);
  }
  return true;
}

void Evaluator::add_arguments(const Expression& call, const Scope& scope, Arguments& arguments) {
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    if (argument.kind == Kind::keyword) {
      arguments.keywords.emplace_back(argument.name, evaluate(argument.operands[0], scope));
    } else if (argument.kind == Kind::spread) {
      const Value items = sandbox_.made(items_of(evaluate(argument.operands[0], scope)));
      for (const Value& item : items.as_list()) arguments.positional.push_back(item);
    } else if (argument.kind == Kind::spread_keywords) {
      const Value entries = sandbox_.made(evaluate(argument.operands[0], scope));
      if (!entries.is(Type::dict)) error("** needs a dict, found {}", type_name(entries));
      for (const auto& [name, value] : entries.as_dict()) {
        arguments.keywords.emplace_back(need_string(name), value);
      }
    } else {
      arguments.positional.push_back(evaluate(argument, scope));
    }
  }
}

Value Evaluator::call(const Expression& expression, const Scope& scope, Arguments extra) {
  const Value callee = evaluate(expression.operands[0], scope);
  if (!need_defined(callee).is(Type::object)) error("cannot call {}", type_name(callee));
  add_arguments(expression, scope, extra);
  return sandbox_.made(callee.as_object().call(sandbox_, extra));
}

Value Evaluator::builtin(const Expression& expression, const Scope& scope) {
  if (expression.builtin == nullptr) {
    error("the filter or test {} is unknown or not supported", expression.name);
  }
  const Value subject = evaluate(expression.operands[0], scope);
  const std::string_view name = expression.builtin->name;
  if (name != "default" && !name.ends_with("defined")) check_use(subject);
  Arguments arguments;
  add_arguments(expression, scope, arguments);
  return sandbox_.made(expression.builtin->call(sandbox_, subject, arguments));
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Kind::variable) return scope.set(target.name, value);
  if (target.kind == Kind::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    if (!owner.is(Type::object)) error("only a namespace's attributes can be set");
    return owner.as_object().set_attribute(target.name, value);
  }
  const Value parts = items_of(value);
  if (parts.as_list().size() != target.operands.size()) {
    error("cannot unpack {} values into {} names", parts.as_list().size(), target.operands.size());
  }
  for (size_t i = 0; i < target.operands.size(); ++i) {
    assign(target.operands[i], parts.as_list()[i], scope);
  }
}

std::optional<Value> Loop::attribute(Sandbox& sandbox, std::string_view name) {
  const int64_t length = std::ssize(items_.as_list());
  if (name == "first") return Value::boolean(index_ == 0);
  if (name == "last") return Value::boolean(index_ == length - 1);
  if (name == "index0") return Value::integer(index_);
  if (name == "index") return Value::integer(index_ + 1);
  if (name == "revindex0") return Value::integer(length - index_ - 1);
  if (name == "revindex") return Value::integer(length - index_);
  if (name == "length") return Value::integer(length);
  if (name == "depth0") return Value::integer(depth_);
  if (name == "depth") return Value::integer(depth_ + 1);
  if (name == "previtem") return item_at(index_ - 1);
  if (name == "nextitem") return item_at(index_ + 1);
  if (name == "cycle") {
    return make_function(sandbox, [this](Arguments& arguments) {
      if (arguments.positional.empty()) error("loop.cycle needs at least one item");
      return arguments.positional[index_ % arguments.positional.size()];
    });
  }
  if (name == "changed") {
    return make_function(sandbox, [this](Arguments& arguments) {
      const Value seen = Value::list(arguments.positional);
      return Value::boolean(!are_equal(std::exchange(last_seen_, seen), seen));
    });
  }
  return std::nullopt;
}

Value Loop::call(Sandbox&, Arguments& arguments) {
  if (!recurse_) error("only a loop marked recursive can be called");
  if (arguments.positional.size() != 1) error("a loop is called with the items to loop over");
  return recurse_(arguments.positional[0]);
}

Value Loop::item_at(int64_t index) const {
  const Value::List& items = items_.as_list();
  return index >= 0 && index < std::ssize(items) ? items[index]
                                                 : Value::undefined("the loop has no such item");
}

}  // namespace xlaunch::jinja
