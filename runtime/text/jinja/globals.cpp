// The functions that Jinja and transformers give every template.

#include <array>
#include <ctime>
#include <map>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"

namespace xlaunch::jinja {
namespace {

constexpr size_t range_limit = 100'000;

class Namespace final : public Object {
 public:
  std::string_view type_name() const override { return "namespace"; }

  std::optional<Value> attribute(Sandbox&, std::string_view name) override {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? std::nullopt : std::optional(found->second);
  }

  void set_attribute(std::string_view name, const Value& value) override {
    if (name.starts_with('_')) error("a namespace's attribute may not begin with an underscore");
    attributes_[std::string(name)] = value;
  }

 private:
  std::map<std::string, Value, std::less<>> attributes_;
};

class Cycler final : public Object {
 public:
  explicit Cycler(Value::List items) : items_(std::move(items)) {
    if (items_.empty()) error("a cycler needs at least one item");
  }

  std::string_view type_name() const override { return "cycler"; }

  std::optional<Value> attribute(Sandbox& sandbox, std::string_view name) override {
    if (name == "current") return items_[turns_ % items_.size()];
    if (name == "next") {
      return make_function(sandbox,
                           [this](Arguments&) { return items_[turns_++ % items_.size()]; });
    }
    if (name != "reset") return std::nullopt;
    return make_function(sandbox, [this](Arguments&) { return turns_ = 0, Value::none(); });
  }

 private:
  Value::List items_;
  size_t turns_ = 0;
};

Value make_dict(const Call& call) {
  Value::Dict entries;
  if (call[0].is(Type::dict)) {
    entries = call[0].as_dict();
  } else {
    const Value pairs = items_of(call[0]);
    for (const Value& pair : pairs.as_list()) {
      const Value parts = items_of(pair);
      if (parts.as_list().size() != 2) error("a dict is made of pairs");
      call.sandbox.step(std::ssize(entries) * parts.weight());
      set_entry(entries, parts.as_list()[0], parts.as_list()[1]);
    }
  }
  for (const auto& [name, value] : call.arguments.keywords) {
    call.sandbox.step(std::ssize(entries));
    set_entry(entries, Value::string(name), value);
  }
  return Value::dict(std::move(entries));
}

Value make_namespace(const Call& call) {
  auto& result = call.sandbox.make<Namespace>();
  const Value initial = call.sandbox.made(make_dict(call));
  for (const auto& [name, value] : initial.as_dict()) result.set_attribute(to_text(name), value);
  return Value::object(&result);
}

Value make_cycler(const Call& call) {
  const Value items = call.sandbox.made(Value::list(call.arguments.positional));
  return Value::object(&call.sandbox.make<Cycler>(items.as_list()));
}

Value make_joiner(const Call& call) {
  const Value separator = call[0].is_missing() ? Value::string(", ") : call[0];
  return make_function(call.sandbox, [separator, used = false](Arguments&) mutable {
    return std::exchange(used, true) ? separator : Value::string("");
  });
}

Value range(const Call& call) {
  const bool has_start = call.arguments.positional.size() > 1;
  const int64_t stop = need_whole(call[has_start]);
  const int64_t step = call.whole_or(2, 1);
  if (step == 0) error("a range's step cannot be zero");
  Value::List numbers;
  for (int64_t i = has_start ? need_whole(call[0]) : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == range_limit) error("a range is longer than the limit of {}", range_limit);
    numbers.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::list(std::move(numbers));
}

// The time is read once, so that all rows of a job agree on it.
Value format_now(const Call& call) {
  static const std::tm now = [] {
    const std::time_t seconds = std::time(nullptr);
    std::tm local{};
    ::localtime_r(&seconds, &local);
    return local;
  }();
  std::array<char, 1024> text{};
  const size_t size = std::strftime(text.data(), text.size(), need_string(call[0]).c_str(), &now);
  return Value::string({text.data(), size});
}

Value raise_exception(const Call& call) {
  error("the template says {:?}", to_text(call[0]).substr(0, 500));
}

}  // namespace

std::optional<Value> find_global(Sandbox& sandbox, std::string_view name) {
  static const std::vector<Builtin> table{
      {"cycler", "*", make_cycler},
      {"dict", "*", make_dict},
      {"joiner", "sep", make_joiner},
      {"namespace", "*", make_namespace},
      {"raise_exception", "message", raise_exception},
      {"range", "start stop step", range},
      {"strftime_now", "format", format_now},
  };
  const Builtin* builtin = find_builtin(table, name);
  return builtin != nullptr ? std::optional(bind_builtin(sandbox, *builtin, {})) : std::nullopt;
}

}  // namespace xlaunch::jinja
