#include <algorithm>
#include <utility>

#include "runtime/text/jinja/expression_parser.h"

namespace xlaunch::jinja {
namespace {

using Kind = Statement::Kind;

bool mentions_extra_arguments(const Expression& expression) {
  return (expression.kind == Expression::Kind::variable &&
          (expression.name == "varargs" || expression.name == "kwargs")) ||
         std::ranges::any_of(expression.operands, mentions_extra_arguments);
}

bool uses_extra_arguments(const Block& block) {
  return std::ranges::any_of(block, [](const Statement& statement) {
    return std::ranges::any_of(statement.expressions, mentions_extra_arguments) ||
           std::ranges::any_of(statement.blocks, uses_extra_arguments);
  });
}

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Stops at the name of a tag among `enders`, or, without any, at the end.
  Block block(std::initializer_list<std::string_view> enders) {
    const Level level(nesting_, nesting_limit);
    Block statements;
    while (peek().kind != Token::Kind::end) {
      const Token& token = next();
      Statement statement{.line = token.line};
      if (token.kind == Token::Kind::text) {
        statement.text = token.text;
        statements.push_back(std::move(statement));
        continue;
      }
      if (token.kind == Token::Kind::begin_print) {
        statement.kind = Kind::print;
        statement.expressions.push_back(tuple());
      } else if (std::ranges::any_of(enders, [&](auto word) { return at(word); })) {
        return statements;
      } else {
        tag(statement);
      }
      end_tag();
      statements.push_back(std::move(statement));
    }
    if (enders.size() > 0) unexpected(*std::rbegin(enders));
    return statements;
  }

 private:
  void end_tag() {
    if (peek().kind != Token::Kind::end_tag) unexpected("the end of the tag");
    next();
  }

  // Closes the current tag and reads a block, up to the name in the tag that ends it.
  void body(Statement& statement, std::initializer_list<std::string_view> enders) {
    accept(":");
    end_tag();
    statement.blocks.push_back(block(enders));
  }

  void body_until(Statement& statement, std::string_view ender) {
    body(statement, {ender});
    next();
  }

  // A body that runs as a function, which `break` cannot leave.
  void function_until(Statement& statement, std::string_view ender) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    body_until(statement, ender);
    in_loop_ = was_in_loop;
    statement.takes_extra_arguments = uses_extra_arguments(statement.blocks[0]);
  }

  void tag(Statement& statement) {
    const std::string name = expect_name();
    if (name == "if") return branch(statement);
    if (name == "for") return loop(statement);
    if (name == "set") return set(statement);
    if (name == "with") return with(statement);
    if (name == "macro") return macro(statement);
    if (name == "call") return call(statement);
    if (name == "filter") {
      statement.kind = Kind::filter;
      statement.expressions.push_back(filters(filter({.kind = Expression::Kind::block_text})));
      return function_until(statement, "endfilter");
    }
    if (name == "generation") {
      statement.kind = Kind::generation;
      return function_until(statement, "endgeneration");
    }
    if (name != "break" && name != "continue") error("the tag {} is unknown or out of place", name);
    if (!in_loop_) error("{} is outside a loop", name);
    statement.kind = name == "break" ? Kind::break_loop : Kind::continue_loop;
  }

  Expression filters(Expression subject) {
    while (accept("|")) subject = filter(std::move(subject));
    return subject;
  }

  void branch(Statement& statement) {
    statement.kind = Kind::branch;
    do {
      statement.expressions.push_back(tuple(false));
      body(statement, {"elif", "else", "endif"});
    } while (accept("elif"));
    if (accept("else")) body(statement, {"endif"});
    next();
  }

  void loop(Statement& statement) {
    statement.kind = Kind::loop;
    statement.expressions.push_back(target());
    expect("in");
    statement.expressions.push_back(tuple(false));
    if (accept("if")) statement.expressions.push_back(expression());
    statement.is_recursive = accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    body(statement, {"else", "endfor"});
    in_loop_ = was_in_loop;
    if (accept("else")) body(statement, {"endfor"});
    next();
  }

  void set(Statement& statement) {
    statement.kind = Kind::set;
    statement.expressions.push_back(target());
    if (accept("=")) return statement.expressions.push_back(tuple());
    statement.expressions.push_back(filters({.kind = Expression::Kind::block_text}));
    function_until(statement, "endset");
  }

  void with(Statement& statement) {
    statement.kind = Kind::with;
    while (peek().kind != Token::Kind::end_tag) {
      if (!statement.expressions.empty()) expect(",");
      statement.expressions.push_back(target());
      expect("=");
      statement.expressions.push_back(expression());
    }
    body_until(statement, "endwith");
  }

  void macro(Statement& statement) {
    statement.kind = Kind::macro;
    statement.text = expect_name();
    statement.expressions = parameters();
    function_until(statement, "endmacro");
  }

  void call(Statement& statement) {
    statement.kind = Kind::call;
    statement.text = "caller";
    if (at("(")) statement.expressions = parameters();
    statement.expressions.push_back(expression());
    if (statement.expressions.back().kind != Expression::Kind::call) unexpected("a call");
    function_until(statement, "endcall");
  }

  int nesting_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::vector<Token> tokens) {
  Parser parser(std::move(tokens));
  try {
    return parser.block({});
  } catch (Error& fault) {
    fault.line = parser.peek().line;
    throw;
  }
}

}  // namespace xlaunch::jinja
