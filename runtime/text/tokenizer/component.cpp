#include "runtime/text/tokenizer/component.h"

#include "env/base/error.h"

namespace xlaunch::tokenizer {
namespace {

constexpr int64_t id_limit = 1 << 24;
// Each step calls the next, so they share the stack.
constexpr size_t steps_limit = 64;

void flatten(const Value& json, std::string_view role, std::string_view list_name,
             std::vector<Component>& parts) {
  const Component component(json, role);
  if (component.type() != "Sequence") return parts.push_back(component);
  for (const Value& part : component.list(list_name)) flatten(part, role, list_name, parts);
}

}  // namespace

Component::Component(const Value& json, std::string_view role) : json_(&json), role_(role) {
  if (!json.is(Value::Type::dict)) {
    refuse("its {} is {}, not an object; download the file again", role, describe_type(json));
  }
}

std::vector<Component> Component::sequence(std::string_view role,
                                           std::string_view list_name) const {
  std::vector<Component> parts;
  if (has(role)) flatten(*json_->find(role), role, list_name, parts);
  if (parts.size() > steps_limit) {
    refuse("its {} has more than the limit of {} steps; download the file again", role,
           steps_limit);
  }
  return parts;
}

bool Component::has(std::string_view name) const {
  const Value* value = json_->find(name);
  return value != nullptr && !value->is_missing();
}

const Value& Component::field(std::string_view name, Value::Type type) const {
  const Value* value = json_->find(name);
  if (value == nullptr || !value->is(type)) {
    refuse("{:?} in its {} is {}; download the file again", name, role_,
           describe_type(value != nullptr ? *value : Value()));
  }
  return *value;
}

Component Component::child(std::string_view name) const {
  return {field(name, Value::Type::dict), name};
}

const Value::List& Component::list(std::string_view name) const {
  return field(name, Value::Type::list).as_list();
}

const std::string& Component::text(std::string_view name) const {
  return field(name, Value::Type::string).as_string();
}

std::string Component::text_or(std::string_view name, std::string_view fallback) const {
  return has(name) ? text(name) : std::string(fallback);
}

bool Component::flag(std::string_view name, bool fallback) const {
  return has(name) ? field(name, Value::Type::boolean).as_integer() != 0 : fallback;
}

void Component::refuse_unsupported(std::string_view what) const {
  refuse("the {} {:?} is not supported; tokenize the data yourself and give rows of input_ids",
         role_, what);
}

int32_t token_id(const Value& value) {
  if (!value.is(Value::Type::integer) || value.as_integer() < 0 || value.as_integer() >= id_limit) {
    refuse("a token's id is not a whole number below {}; download the file again", id_limit);
  }
  return static_cast<int32_t>(value.as_integer());
}

}  // namespace xlaunch::tokenizer
