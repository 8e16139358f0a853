#include "runtime/data/messages.h"

#include <algorithm>
#include <map>

#include "env/error.h"
#include "env/text.h"
#include "runtime/data/columns.h"

namespace xlaunch {
namespace {

using Type = Value::Type;

// Most templates drop a role that they do not know without a word.
std::string standard_role(const std::string& given) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"},     {"developer", "developer"}, {"user", "user"},
      {"human", "user"},        {"assistant", "assistant"}, {"gpt", "assistant"},
      {"chatgpt", "assistant"}, {"model", "assistant"},     {"bot", "assistant"},
      {"tool", "tool"},         {"observation", "tool"},    {"function", "function"},
      {"ipython", "ipython"}};
  const auto found = roles.find(to_lower(trim(given)));
  if (found != roles.end()) return found->second;
  refuse("the role {:?} is unknown; use system, user, assistant or tool", given.substr(0, 40));
}

std::string text_of_content(const Value& content) {
  if (!content.is(Type::list)) return text_of_cell(content, "the content");
  std::string text;
  for (const Value& part : content.as_list()) {
    const Value* piece = part.is(Type::dict) ? find_column(part, {"text"}) : &part;
    if (piece == nullptr) refuse("a part of the content is not text; remove it");
    text += text_of_cell(*piece, "a part of the content");
  }
  return text;
}

Value read_message(const Value& given) {
  if (!given.is(Type::dict)) {
    refuse("is {}; it must be an object with role and content", describe_type(given));
  }
  const Value* role = find_column(given, {"role", "from"});
  const Value* content = find_column(given, {"content", "value"});
  if (role == nullptr || (content == nullptr && find_column(given, {"tool_calls"}) == nullptr)) {
    refuse("has {}; it needs role and content", describe_columns(given));
  }
  Value::Dict fields{
      {Value::string("role"), Value::string(standard_role(text_of_cell(*role, "the role")))}};
  if (content != nullptr) {
    fields.emplace_back(Value::string("content"), content->is(Type::string)
                                                      ? *content
                                                      : Value::string(text_of_content(*content)));
  }
  for (const auto& [key, field] : given.as_dict()) {
    if (&field != role && &field != content && !field.is_missing()) fields.emplace_back(key, field);
  }
  // transformers offers reasoning under both of the names that templates read.
  if (const Value* reasoning = find_column(given, {"reasoning_content", "thinking", "reasoning"})) {
    for (const char* name : {"reasoning_content", "thinking"}) {
      if (find_column(given, {name}) == nullptr) {
        fields.emplace_back(Value::string(name), *reasoning);
      }
    }
  }
  return Value::dict(std::move(fields));
}

}  // namespace

void append_messages(Value::List& messages, const Value& column, std::string_view name) {
  const Value list = list_of_cell(column, name);
  for (size_t i = 0; i < list.as_list().size(); ++i) {
    try {
      messages.push_back(read_message(list.as_list()[i]));
    } catch (const Refusal& cause) {
      refuse("{}[{}]: {}", name, i, cause.what());
    }
  }
}

Value make_message(std::string role, std::string content) {
  return Value::dict({{Value::string("role"), Value::string(std::move(role))},
                      {Value::string("content"), Value::string(std::move(content))}});
}

bool is_assistant(const Value& message) {
  return message.find("role")->as_string() == "assistant";
}

}  // namespace xlaunch
