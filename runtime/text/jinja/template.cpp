#include "runtime/text/jinja/template.h"

#include <span>

#include "env/base/error.h"
#include "runtime/text/jinja/evaluator.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch::jinja {
namespace {

using Kind = Statement::Kind;
using ScopePointer = std::shared_ptr<Scope>;

enum class Flow { next, break_loop, continue_loop };

ScopePointer inside(const ScopePointer& outer) {
  return std::make_shared<Scope>(Scope{outer});
}

// Runs statements for one rendering.
class Renderer : Evaluator {
 public:
  using Evaluator::Evaluator;

  Rendered render(const Block& body, Variables variables) {
    run(body, std::make_shared<Scope>(Scope{nullptr, std::move(variables)}));
    return std::move(output_);
  }

 private:
  void write(std::string_view text) {
    require_room(static_cast<double>(output_.text.size() + text.size()));
    sandbox().allocate(std::ssize(text));
    output_.text += text;
  }

  void write(const Value& value) {
    check_use(value);
    if (value.is(Type::string)) return write(value.as_string());
    write(to_text(value));
  }

  // What `produce` writes, as a value. An error ends the rendering, so it needs no cleaning up.
  template <class Produce>
  Value capture(Produce produce) {
    Rendered outer = std::exchange(output_, {});
    produce();
    return Value::string(std::exchange(output_, std::move(outer)).text);
  }

  Flow run(const Block& block, const ScopePointer& scope) {
    const Level level = descend();
    sandbox().step();
    for (const Statement& statement : block) {
      try {
        if (const Flow flow = run(statement, scope); flow != Flow::next) return flow;
      } catch (Error& fault) {
        if (fault.line == 0) fault.line = statement.line;
        throw;
      }
    }
    return Flow::next;
  }

  Flow run(const Statement& statement, const ScopePointer& scope) {
    const auto& expressions = statement.expressions;
    switch (statement.kind) {
      case Kind::break_loop: return Flow::break_loop;
      case Kind::continue_loop: return Flow::continue_loop;
      case Kind::branch: return branch(statement, scope);
      case Kind::with: return with(statement, scope);
      case Kind::loop: return loop(statement, scope, evaluate(expressions[1], *scope), 0);
      case Kind::text: write(statement.text); break;
      case Kind::print:
      case Kind::filter: write(value_of(statement, scope)); break;
      case Kind::set: assign(expressions[0], value_of(statement, scope), *scope); break;
      case Kind::macro: scope->set(statement.text, macro(statement, expressions, scope)); break;
      case Kind::call: {
        const Value caller = macro(statement, {expressions.begin(), expressions.end() - 1}, scope);
        write(call(expressions.back(), *scope, {.keywords = {{"caller", caller}}}));
        break;
      }
      case Kind::generation: {
        const size_t begin = output_.text.size();
        run(statement.blocks[0], inside(scope));
        if (begin < output_.text.size()) {
          output_.generations.push_back({begin, output_.text.size()});
        }
        break;
      }
    }
    return Flow::next;
  }

  // The statement's last expression, which may use the text of its block.
  Value value_of(const Statement& statement, const ScopePointer& scope) {
    if (statement.blocks.empty()) return evaluate(statement.expressions.back(), *scope);
    const ScopePointer inner = inside(scope);
    inner->set(block_text_variable, capture([&] { run(statement.blocks[0], inner); }));
    return evaluate(statement.expressions.back(), *inner);
  }

  Flow branch(const Statement& statement, const ScopePointer& scope) {
    for (size_t i = 0; i < statement.blocks.size(); ++i) {
      if (i == statement.expressions.size() ||
          is_true(evaluate(statement.expressions[i], *scope))) {
        return run(statement.blocks[i], scope);
      }
    }
    return Flow::next;
  }

  Flow with(const Statement& statement, const ScopePointer& scope) {
    const ScopePointer inner = inside(scope);
    for (size_t i = 0; i < statement.expressions.size(); i += 2) {
      assign(statement.expressions[i], evaluate(statement.expressions[i + 1], *scope), *inner);
    }
    return run(statement.blocks[0], inner);
  }

  Value loop_items(const Statement& statement, const Value& source, Scope& inner) {
    Value all = items_of(source);
    if (statement.expressions.size() < 3) return source.is(Type::list) ? all : sandbox().made(all);
    Value::List kept;
    for (const Value& item : all.as_list()) {
      assign(statement.expressions[0], item, inner);
      if (is_true(evaluate(statement.expressions[2], inner))) kept.push_back(item);
    }
    return sandbox().made(Value::list(std::move(kept)));
  }

  Flow loop(const Statement& statement, const ScopePointer& scope, const Value& source,
            int64_t depth) {
    const ScopePointer inner = inside(scope);
    check_use(source);
    const Value items = loop_items(statement, source, *inner);
    Loop::Recurse recurse;
    if (statement.is_recursive) {
      recurse = [this, &statement, scope, depth](const Value& nested) {
        return capture([&] { loop(statement, scope, nested, depth + 1); });
      };
    }
    Loop& state = sandbox().make<Loop>(items, depth, std::move(recurse));
    // As in Jinja, `else` runs unless a pass has reached the end of the body.
    bool finished_a_pass = false;
    Flow flow = Flow::next;
    for (size_t i = 0; i < items.as_list().size() && flow != Flow::break_loop; ++i) {
      const Value& item = items.as_list()[i];
      const size_t begin = output_.text.size();
      state.move_to(static_cast<int64_t>(i));
      inner->variables.assign({{"loop", Value::object(&state)}});
      assign(statement.expressions[0], item, *inner);
      flow = run(statement.blocks[0], inner);
      finished_a_pass |= flow == Flow::next;
      if (item.is(Type::dict) && begin < output_.text.size()) {
        output_.iterations.push_back({&item.as_dict(), {begin, output_.text.size()}});
      }
    }
    if (finished_a_pass || statement.blocks.size() < 2) return Flow::next;
    return run(statement.blocks[1], inside(scope));
  }

  Value macro(const Statement& statement, std::span<const Expression> parameters,
              const ScopePointer& scope) {
    return make_function(sandbox(), [this, &statement, parameters, scope](Arguments& arguments) {
      const ScopePointer inner = inside(scope);
      bind(parameters, arguments, *inner);
      if (statement.takes_extra_arguments) {
        Value::Dict named;
        for (auto& [name, value] : arguments.keywords) {
          named.emplace_back(Value::string(name), value);
        }
        inner->set("kwargs", sandbox().made(Value::dict(std::move(named))));
        inner->set("varargs", sandbox().made(Value::list(arguments.positional, Flavor::tuple)));
      } else if (!arguments.positional.empty() || !arguments.keywords.empty()) {
        error("the macro {} got an argument that it does not take", statement.text);
      }
      return capture([&] { run(statement.blocks[0], inner); });
    });
  }

  // Leaves in `arguments` those that no parameter took.
  void bind(std::span<const Expression> parameters, Arguments& arguments, Scope& scope) {
    if (Value caller = arguments.take("caller"); !caller.is_missing()) scope.set("caller", caller);
    Value::List& positional = arguments.positional;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Expression& parameter = parameters[i];
      const size_t keywords = arguments.keywords.size();
      Value value = i < positional.size() ? positional[i] : arguments.take(parameter.name);
      if (i >= positional.size() && arguments.keywords.size() == keywords) {
        value = parameter.operands.empty() ? Value::undefined(parameter.name + " was not given")
                                           : evaluate(parameter.operands[0], scope);
      }
      scope.set(parameter.name, std::move(value));
    }
    positional.erase(positional.begin(),
                     positional.begin() + std::min(parameters.size(), positional.size()));
  }

  Rendered output_;
};

[[noreturn]] void refuse_template(const std::string& name, const Error& fault) {
  // The cause may quote the data.
  const std::string_view cause = std::string_view(fault.what()).substr(0, 1000);
  refuse("{}:{}: {}", name, std::max(fault.line, 1), replace_all(cause, "\n", "\\n"));
}

}  // namespace

Template::Template(std::string_view source, std::string name, Dialect dialect)
    : name_(std::move(name)), dialect_(dialect) {
  try {
    body_ = std::make_shared<const Block>(parse(tokenize(source, dialect)));
  } catch (const Error& fault) {
    refuse_template(name_, fault);
  }
}

Rendered Template::render(Variables variables) const {
  try {
    return Renderer(dialect_).render(*body_, std::move(variables));
  } catch (const Error& fault) {
    refuse_template(name_, fault);
  }
}

}  // namespace xlaunch::jinja
