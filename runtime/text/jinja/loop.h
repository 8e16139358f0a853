#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "runtime/text/jinja/sandbox.h"

namespace xlaunch::jinja {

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
