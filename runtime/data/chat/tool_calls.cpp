#include "runtime/data/chat/tool_calls.h"

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/chat/columns.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/json_value.h"

namespace xlaunch {
namespace {

using Type = Value::Type;

Value decoded(const Value& cell, std::string_view name) {
  return cell.is(Type::string) ? parse_json_value(cell.as_string(), name) : cell;
}

Value object_in(const Value& cell, std::string_view name) {
  Value object = decoded(cell, name);
  if (!object.is(Type::dict)) refuse("{} is {}; it must be an object", name, describe_type(object));
  return object;
}

Value read_arguments(const Value* cell, std::string_view call_name) {
  if (cell == nullptr || (cell->is(Type::string) && trim(cell->as_string()).empty())) {
    return Value::dict({});
  }
  return object_in(*cell, fmt::format("{}.arguments", call_name));
}

ToolCall read_call(const Value& cell, std::string_view name) {
  const Value call = object_in(cell, name);
  const Value* nested = find_column(call, {"function"});
  const Value function = nested != nullptr ? object_in(*nested, name) : call;
  const Value* called = find_column(function, {"name"});
  if (called == nullptr) {
    refuse("{} has {}; it needs name and arguments", name, describe_columns(function));
  }
  const Value* arguments = find_column(function, {"arguments", "parameters", "input", "args"});
  ToolCall result{text_of_cell(*called, "the tool's name"), read_arguments(arguments, name)};
  for (const auto& [key, field] : call.as_dict()) {
    const bool is_read = &field == nested || &field == called || &field == arguments;
    if (!is_read && !field.is_missing() && key.as_string() != "type") {
      result.fields.emplace_back(key, field);
    }
  }
  return result;
}

Value as_function(Value::Dict fields, Value::Dict function) {
  fields.emplace_back(Value::string("type"), Value::string("function"));
  fields.emplace_back(Value::string("function"), Value::dict(std::move(function)));
  return Value::dict(std::move(fields));
}

}  // namespace

Value ToolCall::for_template(bool arguments_as_text) const {
  return as_function(fields,
                     {{Value::string("name"), Value::string(name)},
                      {Value::string("arguments"),
                       arguments_as_text ? Value::string(jinja::to_json(arguments)) : arguments}});
}

void append_calls(std::vector<ToolCall>& calls, const Value& cell, std::string_view name) {
  if (cell.is(Type::string) && trim(cell.as_string()).empty()) return;
  const Value given = decoded(cell, name);
  if (!given.is(Type::list)) return calls.push_back(read_call(given, name));
  for (size_t i = 0; i < given.as_list().size(); ++i) {
    calls.push_back(read_call(given.as_list()[i], fmt::format("{}[{}]", name, i)));
  }
}

Value read_tools(const Value& cell, std::string_view name) {
  Value::List tools;
  const Value list = list_of_cell(cell, name);
  for (const Value& item : list.as_list()) {
    Value tool = object_in(item, fmt::format("{}[{}]", name, tools.size()));
    // Cohere's templates read tools in a bare form of their own.
    if (tool.find("name") != nullptr && tool.find("function") == nullptr &&
        tool.find("parameter_definitions") == nullptr) {
      Value::Dict function = tool.as_dict();
      std::erase_if(function, [](const auto& field) { return field.first.as_string() == "type"; });
      tool = as_function({}, std::move(function));
    }
    tools.push_back(std::move(tool));
  }
  return Value::list(std::move(tools));
}

}  // namespace xlaunch
