#include "runtime/data/chat/messages.h"

#include <algorithm>
#include <map>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/chat/columns.h"
#include "runtime/text/jinja/printing.h"

namespace xlaunch {
namespace {

using Type = Value::Type;
using Passages = std::vector<Passage>;

// The role of a message whose content is a tool call, which becomes part of an assistant's turn.
constexpr const char* call_role = "tool_call";

const std::initializer_list<std::string_view> reasoning_names{"reasoning_content", "thinking",
                                                              "reasoning", "thought"};

bool is_typed_part(const Value& item) {
  const Value* type = item.find("type");
  return type != nullptr && type->is(Type::string) &&
         (type->as_string().ends_with("text") || type->as_string().starts_with("image"));
}

// What a tool returned, as opposed to text in parts.
bool is_structured(const Value& content) {
  return content.is(Type::dict) ||
         (content.is(Type::list) && std::ranges::none_of(content.as_list(), is_typed_part));
}

std::string standard_role(const std::string& given) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"},     {"developer", "developer"},    {"user", "user"},
      {"human", "user"},        {"assistant", "assistant"},    {"gpt", "assistant"},
      {"chatgpt", "assistant"}, {"model", "assistant"},        {"bot", "assistant"},
      {"tool", "tool"},         {"observation", "tool"},       {"tool_response", "tool"},
      {"function", "function"}, {"function_response", "tool"}, {"ipython", "ipython"},
      {"tool_call", call_role}, {"function_call", call_role}};
  const auto found = roles.find(to_lower(trim(given)));
  if (found != roles.end()) return found->second;
  refuse("the role {:?} is unknown; use system, user, assistant or tool", given.substr(0, 40));
}

std::string joined(const Passages& passages) {
  std::string text;
  for (const Passage& passage : passages) text += passage.text;
  return text;
}

class MessageReader {
 public:
  explicit MessageReader(const Value& given) : fields_(given) {}

  Message read() {
    const Value* role = fields_.take({"role", "from"});
    const Value* content = fields_.take({"content", "value"});
    const Value* calls = fields_.take({"tool_calls"});
    const Value* older_call = fields_.take({"function_call"});
    const Value* reasoning = fields_.take(reasoning_names);
    if (content == nullptr || is_empty_cell(*content)) {
      if (const Value* refusal = fields_.take({"refusal"})) content = refusal;
    }
    if (role == nullptr || (!content && !calls && !older_call && !reasoning)) {
      refuse("has {}; it needs role and content", describe_columns(fields_.row()));
    }
    message_.role = standard_role(text_of_cell(*role, "the role"));
    message_.mark = read_mark(fields_.row());
    if (reasoning != nullptr) {
      message_.reasoning_field = fields_.name_of(*reasoning);
      read_text(*reasoning, reasoning_);
    }
    if (content != nullptr) read_content(*content);
    if (calls != nullptr) append_calls(message_.calls, *calls, "tool_calls");
    if (older_call != nullptr) append_calls(message_.calls, *older_call, "function_call");
    message_.content = joined(content_);
    message_.reasoning = joined(reasoning_);
    keep_passages();
    keep_other_fields();
    return std::move(message_);
  }

 private:
  void read_content(const Value& content) {
    const bool is_result = message_.role == "tool" || message_.role == "function";
    if (message_.role == call_role) {
      read_calls(content);
    } else if (is_result && is_structured(content)) {
      content_.push_back({jinja::to_json(content)});
    } else {
      read_text(content, content_);
    }
  }

  // LLaMA-Factory lets reasoning between tags come first.
  void read_calls(const Value& content) {
    const std::string_view text = content.is(Type::string) ? trim(content.as_string()) : "";
    const size_t close =
        text.starts_with(reasoning_opens) ? text.find(reasoning_closes) : std::string_view::npos;
    if (close == std::string_view::npos) {
      return append_calls(message_.calls, content, "the content");
    }
    const size_t end = close + reasoning_closes.size();
    content_.push_back({std::string(text.substr(0, end))});
    append_calls(message_.calls, Value::string(std::string(text.substr(end))), "the content");
  }

  void read_text(const Value& cell, Passages& text) {
    if (!cell.is(Type::list)) return text.push_back({text_of_cell(cell, "the content")});
    for (const Value& part : cell.as_list()) {
      if (part.is(Type::dict)) {
        read_typed_part(part, text);
      } else {
        text.push_back({text_of_cell(part, "a part of the content")});
      }
    }
  }

  void read_typed_part(const Value& part, Passages& text) {
    const Value* type_cell = find_column(part, {"type"});
    const std::string type = type_cell != nullptr ? text_of_cell(*type_cell, "type") : "text";
    const Value* piece = find_column(part, {"text", "value", "content", "thinking", "reasoning"});
    const bool is_learnt = read_mark(part).value_or(true);
    if (type == "tool_call" || type == "tool_use") {
      if (!is_learnt) refuse("a tool call alone is marked as not learnt; mark its whole message");
      return append_calls(message_.calls, piece != nullptr ? *piece : part, type);
    }
    const bool is_reasoning = type == "reasoning" || type == "thinking";
    if (piece == nullptr || !(is_reasoning || type.ends_with("text"))) {
      refuse("a part of the content is not text but has the type {:?} and {}; remove it",
             type.substr(0, 40), describe_columns(part));
    }
    if (is_reasoning) message_.reasoning_field = type;
    (is_reasoning ? reasoning_ : text)
        .push_back({text_of_cell(*piece, "a part of the content"), is_learnt});
  }

  void divide(Passages& text, std::initializer_list<std::string_view> names) {
    const Value* ranges = fields_.take(names);
    if (ranges == nullptr || is_empty_cell(*ranges)) return;
    text = divide_by_ranges(joined(text), *ranges, fields_.name_of(*ranges));
  }

  void keep_passages() {
    divide(reasoning_, {"reasoning_train_detail", "reasoning_training_detail"});
    divide(content_, {"train_detail", "training_detail"});
    Passages all = std::move(reasoning_);
    std::ranges::move(content_, std::back_inserter(all));
    if (std::ranges::all_of(all, &Passage::is_learnt)) return;
    if (std::ranges::none_of(all, &Passage::is_learnt) && message_.calls.empty()) {
      message_.mark = false;
    }
    message_.passages = std::move(all);
  }

  void keep_other_fields() {
    refuse_media(fields_.row());
    // Some data sets hold the same reasoning under each of the names that templates read.
    while (const Value* again = fields_.take(reasoning_names)) {
      const std::string text = text_of_cell(*again, fields_.name_of(*again));
      if (message_.reasoning.empty()) message_.reasoning = text;
      if (!text.empty() && text != message_.reasoning) {
        refuse("{} and {} differ; keep one", message_.reasoning_field, fields_.name_of(*again));
      }
    }
    for (const auto& [key, field] : fields_.row().as_dict()) {
      if (!fields_.is_taken(field) && !field.is_missing()) message_.fields.emplace_back(key, field);
    }
  }

  Columns fields_;
  Message message_;
  Passages reasoning_;
  Passages content_;
};

// Calls that follow an assistant's message, or each other, are one turn.
void append_message(std::vector<Message>& messages, Message message, bool is_first_of_column) {
  if (message.role == call_role) {
    message.role = "assistant";
    Message* turn = is_first_of_column ? nullptr : &messages.back();
    if (turn != nullptr && turn->is_assistant() && message.reasoning.empty() &&
        message.content.empty() && turn->mark.value_or(true) == message.mark.value_or(true)) {
      std::ranges::move(message.calls, std::back_inserter(turn->calls));
      return;
    }
  }
  messages.push_back(std::move(message));
}

// ms-swift's ShareGPT form holds a question and its answer in each item.
bool append_pair(std::vector<Message>& messages, const Value& item, const std::string& place) {
  const Value* question = find_column(item, {"human", "user"});
  const Value* answer = question != nullptr ? find_column(item, {"assistant", "gpt"}) : nullptr;
  if (answer == nullptr) return false;
  if (const Value* system = find_column(item, {"system"}); system && !is_empty_cell(*system)) {
    messages.push_back(
        {.role = "system", .content = text_of_cell(*system, "system"), .place = place});
  }
  messages.push_back({.role = "user", .content = text_of_cell(*question, "human"), .place = place});
  messages.push_back({.role = "assistant",
                      .content = text_of_cell(*answer, "assistant"),
                      .mark = read_mark(item),
                      .place = place});
  return true;
}

}  // namespace

void append_messages(std::vector<Message>& messages, const Value& column, std::string_view name) {
  const Value list = list_of_cell(column, name);
  for (size_t i = 0; i < list.as_list().size(); ++i) {
    const Value& item = list.as_list()[i];
    const std::string place = fmt::format("{}[{}]", name, i);
    try {
      if (!item.is(Type::dict)) {
        refuse("is {}; it must be an object with role and content", describe_type(item));
      }
      if (!find_column(item, {"role", "from"}) && append_pair(messages, item, place)) continue;
      Message message = MessageReader(item).read();
      message.place = place;
      append_message(messages, std::move(message), i == 0);
    } catch (const Refusal& cause) {
      refuse("{}: {}", place, cause.what());
    }
  }
}

bool Conversation::is_learnt(size_t index) const {
  const Message& message = messages[index];
  return message.mark.value_or(!learnt_from || (message.is_assistant() && index >= *learnt_from));
}

bool Conversation::learns_any(size_t first, size_t end) const {
  for (size_t i = first; i < end; ++i) {
    if (is_learnt(i)) return true;
  }
  return false;
}

const Value* Conversation::variable(std::string_view name) const {
  for (const auto& [key, value] : variables) {
    if (key.as_string() == name) return &value;
  }
  return nullptr;
}

}  // namespace xlaunch
