#include "runtime/text/jinja/sandbox.h"

#include <algorithm>
#include <ctime>

#include "env/base/text.h"

namespace xlaunch::jinja {

void require_room(double bytes) {
  if (bytes <= value_limit_bytes) return;
  error("makes a value or output larger than the limit of {}", format_bytes(value_limit_bytes));
}

Value Arguments::take(std::string_view keyword) {
  const auto found = std::ranges::find(keywords, keyword, &std::pair<std::string, Value>::first);
  if (found == keywords.end()) return {};
  Value value = std::move(found->second);
  keywords.erase(found);
  return value;
}

std::optional<Value> Object::attribute(Sandbox&, std::string_view) {
  return std::nullopt;
}

void Object::set_attribute(std::string_view, const Value&) {
  error("only a namespace's attributes can be set");
}

Value Object::call(Sandbox&, Arguments&) {
  error("a {} cannot be called", type_name());
}

Value Sandbox::made(Value value) {
  const int64_t bytes = value.weight();
  require_room(static_cast<double>(bytes));
  if (value.depth() > nesting_limit) {
    error("makes a value nested deeper than the limit of {}", nesting_limit);
  }
  allocate(bytes);
  step(bytes);
  return value;
}

void Sandbox::allocate(int64_t bytes) {
  allocated_bytes_ += bytes;
  if (allocated_bytes_ <= allocation_limit_bytes) return;
  error("makes more than the limit of {} of values", format_bytes(allocation_limit_bytes));
}

void Sandbox::check_time() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  const auto now = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  work_ = 0;
  if (!deadline_) deadline_ = now + time_limit;
  if (now > deadline_) error("runs longer than the limit of {} s", time_limit.count());
}

}  // namespace xlaunch::jinja
