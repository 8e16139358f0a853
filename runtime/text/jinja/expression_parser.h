#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/syntax.h"

namespace xlaunch::jinja {

// A cursor over tokens, and Jinja's grammar of expressions, from the loosest binding on.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // Whether that token is this name or symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void unexpected(std::string_view wanted) const;

  // One expression, or several with commas between them as a tuple.
  Expression tuple(bool with_conditional = true);
  Expression expression();
  // What can be assigned to: a name, `namespace.name`, or a tuple of targets.
  Expression target();
  // The parameters of a macro, in their parentheses.
  std::vector<Expression> parameters();
  // A filter's name and arguments, the bar being already read.
  Expression filter(Expression subject);

 private:
  struct Spelling {
    std::string_view symbol;
    Operator op;
  };

  Expression node(Expression::Kind kind, std::string name = {}) const;
  Expression wrap(Expression::Kind kind, Expression operand, std::string name = {}) const;
  std::optional<Operator> accept_operator(std::span<const Spelling> spellings);
  template <class Item>
  Expression sequence(Item item);
  template <class Item>
  void until(std::string_view closer, Item item);

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(size_t level);
  Expression unary(bool with_filters);
  Expression test(Expression subject);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression primary();
  Expression collection();
  void arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace xlaunch::jinja
