#include "runtime/text/jinja/loop.h"

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"

namespace xlaunch::jinja {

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
