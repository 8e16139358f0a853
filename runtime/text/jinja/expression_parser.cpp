#include "runtime/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>

namespace xlaunch::jinja {
namespace {

void add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > nesting_limit) {
    error("an expression is deeper than the limit of {} levels", nesting_limit);
  }
  parent.operands.push_back(std::move(operand));
}

std::optional<Value> constant(std::string_view name) {
  if (name == "true" || name == "True") return Value::boolean(true);
  if (name == "false" || name == "False") return Value::boolean(false);
  if (name == "none" || name == "None") return Value::none();
  return std::nullopt;
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++at_;
  return token;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
         token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  return at(word) && (next(), true);
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(word);
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Token::Kind::name) unexpected("a name");
  return next().text;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  error("expected {}, found {}", wanted, peek().kind == Token::Kind::end ? "the end" : peek().text);
}

Expression ExpressionParser::node(Expression::Kind kind, std::string name) const {
  return {.kind = kind, .name = std::move(name), .line = peek().line};
}

Expression ExpressionParser::wrap(Expression::Kind kind, Expression operand,
                                  std::string name) const {
  Expression result = node(kind, std::move(name));
  add(result, std::move(operand));
  return result;
}

std::optional<Operator> ExpressionParser::accept_operator(std::span<const Spelling> spellings) {
  for (const auto& [symbol, op] : spellings) {
    if (accept(symbol)) return op;
  }
  return std::nullopt;
}

template <class Item>
Expression ExpressionParser::sequence(Item item) {
  Expression first = item();
  if (!at(",")) return first;
  Expression items = wrap(Expression::Kind::tuple, std::move(first));
  while (accept(",") && peek().kind != Token::Kind::end_tag && !at(")") && !at("in")) {
    add(items, item());
  }
  return items;
}

template <class Item>
void ExpressionParser::until(std::string_view closer, Item item) {
  while (!accept(closer)) {
    item();
    if (!at(closer) && !accept(",")) unexpected(closer);
  }
}

Expression ExpressionParser::tuple(bool with_conditional) {
  return sequence([&] { return with_conditional ? expression() : disjunction(); });
}

Expression ExpressionParser::target() {
  const Level level(depth_, nesting_limit);
  return sequence([&] {
    if (accept("(")) {
      Expression inner = target();
      expect(")");
      return inner;
    }
    Expression name = node(Expression::Kind::variable, expect_name());
    if (constant(name.name)) error("cannot assign to {}", name.name);
    return accept(".") ? wrap(Expression::Kind::attribute, std::move(name), expect_name()) : name;
  });
}

std::vector<Expression> ExpressionParser::parameters() {
  std::vector<Expression> result;
  expect("(");
  until(")", [&] {
    const std::string name = expect_name();
    result.push_back(accept("=") ? wrap(Expression::Kind::keyword, expression(), name)
                                 : node(Expression::Kind::variable, name));
  });
  return result;
}

Expression ExpressionParser::expression() {
  const Level level(depth_, nesting_limit);
  Expression result = disjunction();
  while (accept("if")) {
    result = wrap(Expression::Kind::conditional, std::move(result));
    add(result, disjunction());
    if (accept("else")) add(result, expression());
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) {
    result = wrap(Expression::Kind::disjunction, std::move(result));
    add(result, conjunction());
  }
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) {
    result = wrap(Expression::Kind::conjunction, std::move(result));
    add(result, negation());
  }
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(depth_, nesting_limit);
  return wrap(Expression::Kind::negation, negation());
}

Expression ExpressionParser::comparison() {
  using enum Operator;
  static constexpr std::array<Spelling, 7> spellings{{{"==", equal},
                                                      {"!=", unequal},
                                                      {"<", less},
                                                      {"<=", at_most},
                                                      {">", greater},
                                                      {">=", at_least},
                                                      {"in", within}}};
  const auto accept_link = [&] {
    if (!at("not") || !at("in", 1)) return accept_operator(spellings);
    at_ += 2;
    return std::optional(not_within);
  };
  Expression left = arithmetic(0);
  std::optional<Operator> op = accept_link();
  if (!op) return left;
  Expression chain = wrap(Expression::Kind::comparison, std::move(left));
  for (; op; op = accept_link()) {
    jinja::add(chain, wrap(Expression::Kind::binary, arithmetic(0)));
    chain.operands.back().op = *op;
  }
  return chain;
}

Expression ExpressionParser::arithmetic(size_t level) {
  static const std::vector<std::vector<Spelling>> levels{
      {{"+", Operator::add}, {"-", Operator::subtract}},
      {{"~", Operator::concatenate}},
      {{"*", Operator::multiply},
       {"/", Operator::divide},
       {"//", Operator::floor_divide},
       {"%", Operator::modulo}},
      {{"**", Operator::power}}};
  if (level == levels.size()) return unary(true);
  Expression result = arithmetic(level + 1);
  while (const auto op = accept_operator(levels[level])) {
    result = wrap(Expression::Kind::binary, std::move(result));
    result.op = *op;
    add(result, arithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression result;
  if (at("-") || at("+")) {
    const Level level(depth_, nesting_limit);
    const Operator op = next().text == "-" ? Operator::subtract : Operator::add;
    result = wrap(Expression::Kind::unary, unary(false));
    result.op = op;
  } else {
    result = postfix(primary());
  }
  while (with_filters) {
    if (accept("|")) {
      result = filter(std::move(result));
    } else if (accept("is")) {
      result = accept("not") ? wrap(Expression::Kind::negation, test(std::move(result)))
                             : test(std::move(result));
    } else if (at("(")) {
      result = wrap(Expression::Kind::call, std::move(result));
      arguments(result);
    } else {
      break;
    }
  }
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = wrap(Expression::Kind::builtin, std::move(subject), expect_name());
  result.builtin = find_filter(result.name);
  if (at("(")) arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  Expression result = wrap(Expression::Kind::builtin, std::move(subject), expect_name());
  result.builtin = find_test(result.name);
  const bool at_operand =
      peek().kind == Token::Kind::literal || at("[") || at("{") ||
      (peek().kind == Token::Kind::name && !at("else") && !at("or") && !at("and"));
  if (at("(")) {
    arguments(result);
  } else if (at_operand) {
    add(result, postfix(primary()));
  }
  return result;
}

Expression ExpressionParser::postfix(Expression subject) {
  for (;;) {
    if (at(".") && peek(1).value.is(Type::integer)) {
      next();
      subject = wrap(Expression::Kind::subscript, std::move(subject));
      add(subject, {.value = next().value});
    } else if (accept(".")) {
      subject = wrap(Expression::Kind::attribute, std::move(subject), expect_name());
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
      expect("]");
    } else if (at("(")) {
      subject = wrap(Expression::Kind::call, std::move(subject));
      arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const Expression omitted{.value = Value::none()};
  Expression result = wrap(Expression::Kind::subscript, std::move(subject));
  add(result, at(":") ? omitted : tuple());
  if (!accept(":")) return result;
  result.kind = Expression::Kind::slice;
  add(result, at(":") || at("]") ? omitted : expression());
  add(result, accept(":") && !at("]") ? expression() : omitted);
  return result;
}

Expression ExpressionParser::primary() {
  Expression result = node(Expression::Kind::literal);
  if (peek().kind == Token::Kind::name) {
    const auto value = constant(peek().text);
    result.kind = value ? Expression::Kind::literal : Expression::Kind::variable;
    result.value = value.value_or(Value());
    result.name = next().text;
  } else if (peek().value.is(Type::string)) {
    std::string text;
    while (peek().value.is(Type::string)) text += next().value.as_string();
    result.value = Value::string(std::move(text));
  } else if (peek().kind == Token::Kind::literal) {
    result.value = next().value;
  } else {
    result = collection();
  }
  return result;
}

Expression ExpressionParser::collection() {
  Expression result = node(Expression::Kind::tuple);
  if (accept("(")) {
    if (!at(")")) result = tuple();
    expect(")");
  } else if (accept("[")) {
    result.kind = Expression::Kind::list;
    until("]", [&] { add(result, expression()); });
  } else if (accept("{")) {
    result.kind = Expression::Kind::dict;
    until("}", [&] {
      add(result, expression());
      expect(":");
      add(result, expression());
    });
  } else {
    unexpected("an expression");
  }
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  until(")", [&] {
    if (at("*") || at("**")) {
      const Expression::Kind kind =
          next().text == "*" ? Expression::Kind::spread : Expression::Kind::spread_keywords;
      add(call, wrap(kind, expression()));
    } else if (at("=", 1)) {
      const std::string name = expect_name();
      next();
      add(call, wrap(Expression::Kind::keyword, expression(), name));
    } else {
      add(call, expression());
    }
  });
}

}  // namespace xlaunch::jinja
