#include "runtime/text/jinja/builtins.h"

#include <algorithm>

#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"

namespace xlaunch::jinja {
namespace {

class Function final : public Object {
 public:
  explicit Function(std::function<Value(Arguments&)> function) : function_(std::move(function)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(Sandbox&, Arguments& arguments) override { return function_(arguments); }

 private:
  std::function<Value(Arguments&)> function_;
};

void place_arguments(const Builtin& builtin, Arguments& arguments) {
  size_t index = 0;
  for (std::string_view rest = builtin.parameters; !rest.empty(); ++index) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    if (index >= arguments.positional.size() && !arguments.keywords.empty()) {
      arguments.positional.push_back(arguments.take(name));
    }
  }
  if (arguments.positional.size() > index) error("{} got too many arguments", builtin.name);
  if (!arguments.keywords.empty()) {
    error("{} got the unexpected argument {}", builtin.name, arguments.keywords[0].first);
  }
}

}  // namespace

const Value& Call::operator[](size_t index) const {
  static const Value absent = Value::undefined("an argument is missing");
  return index < arguments.positional.size() ? arguments.positional[index] : absent;
}

int64_t Call::whole_or(size_t index, int64_t fallback) const {
  return (*this)[index].is_missing() ? fallback : need_whole((*this)[index]);
}

Value Builtin::call(Sandbox& sandbox, const Value& subject, Arguments& arguments) const {
  if (parameters != "*") place_arguments(*this, arguments);
  sandbox.step(subject.weight());
  return function({sandbox, subject, arguments});
}

const Builtin* find_builtin(Builtins table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* find_filter(std::string_view name) {
  if (name == "d") name = "default";
  if (name == "e") name = "escape";
  if (name == "count") name = "length";
  const Builtin* filter = find_builtin(scalar_filters(), name);
  return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

Value make_function(Sandbox& sandbox, std::function<Value(Arguments&)> function) {
  return Value::object(&sandbox.make<Function>(std::move(function)));
}

Value bind_builtin(Sandbox& sandbox, const Builtin& builtin, Value subject) {
  return make_function(sandbox, [&, subject = std::move(subject)](Arguments& arguments) {
    return builtin.call(sandbox, subject, arguments);
  });
}

Value::List pairs_of(const Value::Dict& entries) {
  Value::List pairs;
  for (const auto& [key, item] : entries) pairs.push_back(Value::list({key, item}, Flavor::tuple));
  return pairs;
}

std::string join_texts(const Value::List& items, std::string_view separator) {
  require_room(static_cast<double>(items.size()) * static_cast<double>(separator.size()));
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) text += separator;
    text += to_text(item);
  }
  return text;
}

}  // namespace xlaunch::jinja
