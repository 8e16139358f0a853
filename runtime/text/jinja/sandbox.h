#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/template.h"
#include "runtime/text/value.h"

namespace xlaunch::jinja {

using Type = Value::Type;
using Flavor = Value::Flavor;

inline constexpr int nesting_limit = 200;  // of the source, and of a value
inline constexpr int recursion_limit = 1500;
inline constexpr int64_t value_limit_bytes = int64_t{64} << 20;  // the output's too
inline constexpr int64_t allocation_limit_bytes = int64_t{1} << 30;
inline constexpr std::chrono::seconds time_limit{2};  // of processor time, for one rendering

// A template's fault. Whoever first knows the line sets it.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
  int line = 0;
};

template <class... Args>
[[noreturn]] void error(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

// Called before a value or the output grows to this size.
void require_room(double bytes);

struct Arguments {
  Value::List positional;
  std::vector<std::pair<std::string, Value>> keywords;

  // Removes a keyword argument; undefined if there is none.
  Value take(std::string_view keyword);
};

class Sandbox;

// A value that is not data: a function, a macro, a namespace, a loop.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(Sandbox& sandbox, std::string_view name);
  virtual void set_attribute(std::string_view name, const Value& value);
  virtual bool is_callable() const { return false; }
  virtual Value call(Sandbox& sandbox, Arguments& arguments);
};

// One rendering's objects and limits. Objects live until its end, so they may refer to each other.
class Sandbox {
 public:
  template <class T, class... Args>
  T& make(Args&&... args) {
    allocate(sizeof(T));
    objects_.push_back(std::make_unique<T>(std::forward<Args>(args)...));
    return static_cast<T&>(*objects_.back());
  }

  // Counts a step, which may have had to read `bytes`.
  void step(int64_t bytes = 0) {
    work_ += 64 + bytes;
    if (work_ > work_between_checks) check_time();
  }
  // Counts a value that was just made, and returns it.
  Value made(Value value);
  void allocate(int64_t bytes);

 private:
  static constexpr int64_t work_between_checks = 1 << 20;

  void check_time();

  std::vector<std::unique_ptr<Object>> objects_;
  int64_t allocated_bytes_ = 0;
  int64_t work_ = 0;
  std::optional<std::chrono::nanoseconds> deadline_;
};

// Counts a level of recursion while it lives.
class Level {
 public:
  Level(int& depth, int limit) : depth_(depth) {
    if (depth_ == limit) error("nests or recurses deeper than the limit of {} levels", limit);
    ++depth_;
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

}  // namespace xlaunch::jinja
