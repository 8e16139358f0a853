#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "runtime/text/jinja/sandbox.h"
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

// The variable `loop`.
class Loop final : public Object {
 public:
  // Runs a recursive loop's body over other items.
  using Recurse = std::function<Value(const Value& items)>;

  Loop(Value items, int64_t depth, Recurse recurse)
      : items_(std::move(items)), depth_(depth), recurse_(std::move(recurse)) {}

  void move_to(int64_t index) { index_ = index; }

  std::string_view type_name() const override { return "loop"; }
  std::optional<Value> attribute(Sandbox& sandbox, std::string_view name) override;
  bool is_callable() const override { return true; }
  Value call(Sandbox& sandbox, Arguments& arguments) override;

 private:
  Value item_at(int64_t index) const;

  Value items_;
  int64_t depth_;
  Recurse recurse_;
  int64_t index_ = 0;
  Value last_seen_;
};

}  // namespace xlaunch::jinja
