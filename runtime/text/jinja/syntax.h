#pragma once

#include <string>
#include <vector>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/lexer.h"
#include "runtime/text/jinja/operators.h"

namespace xlaunch::jinja {

struct Expression {
  // Beside each kind, its operands.
  enum class Kind {
    literal,
    variable,
    list,             // items
    tuple,            // items
    dict,             // key, value, key, value...
    attribute,        // object
    subscript,        // object, key
    slice,            // object, start, stop, step
    call,             // callee, arguments
    builtin,          // a filter or test: subject, arguments
    keyword,          // an argument: value
    spread,           // an argument: *list
    spread_keywords,  // an argument: **dict
    block_text,       // what a {% filter %} or {% set %} block wrote
    negation,         // operand
    unary,            // operand
    binary,           // left, right
    comparison,       // left, then a `binary` with only its right side for each link of the chain
    conjunction,      // left, right
    disjunction,      // left, right
    conditional,      // then, condition, and perhaps else
  };

  Kind kind = Kind::literal;
  std::string name;
  Value value;
  Operator op = Operator::add;
  const Builtin* builtin = nullptr;  // null for an unknown one, which fails only if it is reached
  std::vector<Expression> operands;
  int height = 1;
  int line = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // Beside each kind, its expressions; its blocks.
  enum class Kind {
    text,
    print,       // value
    branch,      // a condition for each block but a last `else`
    loop,        // target, items, and perhaps a filter; body, else
    set,         // target, value; perhaps the block whose text the value uses
    with,        // target, value, target, value...; body
    macro,       // each parameter, a `variable` or a `keyword` with its default; body
    call,        // the caller's parameters, then the call; body
    filter,      // value; the block whose text it uses
    generation,  // none; body
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::text;
  std::string text;  // or a macro's name
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  bool is_recursive = false;
  bool takes_extra_arguments = false;  // a macro that mentions varargs or kwargs
  int line = 0;
};

Block parse(std::vector<Token> tokens);

}  // namespace xlaunch::jinja
