#pragma once

#include <memory>
#include <string_view>

#include "runtime/text/jinja/syntax.h"

namespace xlaunch::jinja {

// Variables, inside those of the enclosing loop, macro or template. Macros keep theirs alive.
struct Scope {
  std::shared_ptr<Scope> outer;
  Variables variables;

  const Value* find(std::string_view name) const;
  void set(std::string_view name, Value value);
};

// Holds the text of a {% filter %} or {% set %} block; no template can spell it.
inline constexpr std::string_view block_text_variable = "block text";

// Computes expressions for one rendering.
class Evaluator {
 public:
  explicit Evaluator(Dialect dialect) : dialect_(dialect) {}

  Sandbox& sandbox() { return sandbox_; }
  Level descend() { return {depth_, recursion_limit}; }

  Value evaluate(const Expression& expression, const Scope& scope);
  // `extra` is added to a call's own arguments.
  Value call(const Expression& expression, const Scope& scope, Arguments extra = {});
  void assign(const Expression& target, const Value& value, Scope& scope);
  // Fails for an undefined value where the dialect does not let it pass as empty.
  void check_use(const Value& value) const;

 private:
  Value compute(const Expression& expression, const Scope& scope);
  Value variable(const std::string& name, const Scope& scope);
  Value collection(const Expression& expression, const Scope& scope);
  Value builtin(const Expression& expression, const Scope& scope);
  bool comparison(const Expression& expression, const Scope& scope);
  void add_arguments(const Expression& call, const Scope& scope, Arguments& arguments);

  Dialect dialect_;
  Sandbox sandbox_;
  int depth_ = 0;
};

}  // namespace xlaunch::jinja
