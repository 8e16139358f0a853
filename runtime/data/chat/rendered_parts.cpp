#include "runtime/data/chat/rendered_parts.h"

#include <algorithm>
#include <cctype>

#include "env/base/text.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch {
namespace {

using jinja::find_text;
using jinja::npos;
using jinja::strip_blanks;
using Type = Value::Type;

bool is_in_word(char c) {
  return static_cast<unsigned char>(c) >= 0x80 || c == '_' || std::isalnum(c) != 0;
}

// Finds texts in a template's output, best in the order in which they were written.
class Finder {
 public:
  Finder(const ChatTemplate& chat_template, std::string_view output)
      : template_(chat_template), output_(output) {}

  bool holds(std::string_view given) {
    const std::string_view text = strip_blanks(given);
    return advance_to(output_, text) || holds_words(text);
  }

  // Its strings. Templates spell numbers and the other constants in their own ways.
  bool holds(const Value& value) {
    // Looking for each string in vain, because it is escaped, would take quadratic time.
    if (advance_to(output_, jinja::to_json(value))) return true;
    if (value.is(Type::string)) return holds(value.as_string());
    if (value.is(Type::list)) {
      return std::ranges::all_of(value.as_list(), [&](const Value& item) { return holds(item); });
    }
    return !value.is(Type::dict) || std::ranges::all_of(value.as_dict(), [&](const auto& item) {
      return holds(item.second);
    });
  }

 private:
  bool advance_to(std::string_view output, std::string_view text) {
    size_t at = find_text(output, text, position_);
    if (at == npos) at = find_text(output, text);
    if (at != npos) position_ = at + text.size();
    return at != npos;
  }

  bool holds_words(std::string_view text) {
    if (lowered_.empty()) lowered_ = to_lower(output_);
    for (auto begin = text.begin(); begin != text.end();) {
      begin = std::find_if(begin, text.end(), is_in_word);
      const auto end = std::find_if_not(begin, text.end(), is_in_word);
      const std::string_view word(begin, end);
      // Tags and switches such as /no_think are for the template, which may consume them.
      const bool is_signed = begin != text.begin() && (begin[-1] == '<' || begin[-1] == '/');
      const bool is_command = is_signed && (word == "think" || template_.mentions(word));
      if (!is_command && !holds_word(word)) return false;
      begin = end;
    }
    return true;
  }

  bool holds_word(std::string_view word) {
    if (advance_to(lowered_, to_lower(word))) return true;
    const std::string escaped =
        jinja::to_json(Value::string(std::string(word)), {.ensure_ascii = true});
    return advance_to(lowered_, to_lower(escaped.substr(1, escaped.size() - 2)));
  }

  const ChatTemplate& template_;
  std::string_view output_;
  std::string lowered_;
  size_t position_ = 0;
};

std::optional<std::string> missing_call(Finder& finder, const Message& message) {
  for (size_t i = 0; i < message.calls.size(); ++i) {
    const ToolCall& call = message.calls[i];
    if (finder.holds(call.name) && finder.holds(call.arguments)) continue;
    return fmt::format("tool_calls[{}] of {}", i, message.place);
  }
  return std::nullopt;
}

// Most other fields are notes, but those of these names hold content that few templates know.
std::optional<std::string> missing_field(Finder& finder, const Message& message,
                                         std::initializer_list<std::string_view> names) {
  for (const auto& [key, field] : message.fields) {
    const std::string& name = key.as_string();
    if (std::ranges::count(names, name) == 0 || finder.holds(field)) continue;
    // Every template's answers are final ones.
    if (name == "channel" && jinja::to_text(field) == "final") continue;
    return fmt::format("the {} of {}", name, message.place);
  }
  return std::nullopt;
}

std::string content_of(const Message& message) {
  return fmt::format("the content of {} (role {})", message.place, message.role);
}

std::optional<std::string> missing_from_context(const ChatTemplate& chat_template, Finder& finder,
                                                const Message& message) {
  if (!message.calls.empty() && chat_template.reasons_beside_calls()) {
    return missing_call(finder, message);
  }
  std::string_view text = message.content;
  if (const size_t at = text.rfind(reasoning_closes); at != npos && message.is_assistant()) {
    text.remove_prefix(at + reasoning_closes.size());
  }
  if (!finder.holds(text)) return content_of(message);
  if (auto call = missing_call(finder, message)) return call;
  return missing_field(
      finder, message,
      {"functions", "tools", "function_calls", "tool_responses", "context", "documents"});
}

[[noreturn]] void refuse_dropped(const ChatTemplate& chat_template, const std::string& part) {
  throw DroppedPart(
      fmt::format("{} does not write {}, so it would be lost; use a --chat_template that "
                  "writes it, or take it out of the row",
                  chat_template.name(), part));
}

void require_list(const ChatTemplate& chat_template, const Conversation& chat, Finder& finder,
                  const char* name) {
  const Value* list = chat.variable(name);
  if (list == nullptr || !list->is(Type::list)) return;
  for (size_t i = 0; i < list->as_list().size(); ++i) {
    const Value* item = &list->as_list()[i];
    // Of a tool, templates choose what to show beside its name; of a document, beside its text.
    for (const char* field : {"function", "name", "text"}) {
      if (const Value* inner = item->find(field)) item = inner;
    }
    if (!finder.holds(*item)) refuse_dropped(chat_template, fmt::format("{}[{}]", name, i));
  }
}

bool has_tagged_reasoning(const Message& message) {
  return message.is_assistant() && message.content.find(reasoning_closes) != npos &&
         strip_blanks(message.content).starts_with(reasoning_opens);
}

bool is_blank(std::string_view text) {
  return strip_blanks(text).empty();
}

// The reasoning in the tags and the answer after them; the whole content is the answer if it has
// none.
std::pair<std::string_view, std::string_view> halves_of(const Message& message) {
  const std::string_view text = strip_blanks(message.content);
  if (!has_tagged_reasoning(message)) return {"", text};
  const size_t close = text.find(reasoning_closes);
  return {text.substr(reasoning_opens.size(), close - reasoning_opens.size()),
          text.substr(close + reasoning_closes.size())};
}

}  // namespace

std::optional<std::string> missing_from_answer(const ChatTemplate& chat_template,
                                               const Message& message, std::string_view answer) {
  Finder finder(chat_template, answer);
  if (!finder.holds(message.reasoning)) {
    return fmt::format("the {} of {}", message.reasoning_field, message.place);
  }
  const auto [reasoning, rest] = halves_of(message);
  if (!finder.holds(reasoning)) return fmt::format("the reasoning in {}", message.place);
  if (!finder.holds(rest)) return content_of(message);
  if (auto call = missing_call(finder, message)) return call;
  return missing_field(finder, message,
                       {"function_calls", "refusal", "tool_plan", "channel", "thoughts",
                        "reasoning_details", "thinking_blocks"});
}

void require_answer(const ChatTemplate& chat_template, const Message& message,
                    std::string_view answer) {
  if (const auto part = missing_from_answer(chat_template, message, answer)) {
    refuse_dropped(chat_template, *part);
  }
}

void require_context(const ChatTemplate& chat_template, const Conversation& chat,
                     const Rendering& rendering) {
  Finder anywhere(chat_template, rendering.text);
  for (size_t i = 0; i < rendering.turns.size(); ++i) {
    const Message& message = chat.messages[i];
    if (message.is_assistant() && chat.is_learnt(i)) continue;
    if (const auto turn = rendering.turns[i]) {
      Finder in_turn(chat_template, rendering.part(*turn));
      if (!missing_from_context(chat_template, in_turn, message)) continue;
    }
    if (const auto part = missing_from_context(chat_template, anywhere, message)) {
      refuse_dropped(chat_template, *part);
    }
  }
  for (const char* name : {"tools", "documents"}) require_list(chat_template, chat, anywhere, name);
}

Conversation stand_in_for(const Conversation& chat) {
  int64_t parts = 0;
  const auto unique = [&](std::string_view text) {
    return is_blank(text) ? "" : fmt::format("73049{:08}", ++parts);
  };
  Conversation stand_in = chat;
  for (Message& message : stand_in.messages) {
    const auto [reasoning, rest] = halves_of(message);
    const std::string tagged =
        has_tagged_reasoning(message)
            ? fmt::format("{}{}{}", reasoning_opens, unique(reasoning), reasoning_closes)
            : "";
    message.content = tagged + unique(rest);
    message.reasoning = unique(message.reasoning);
    message.passages.clear();
    for (ToolCall& call : message.calls) {
      call.name = unique("name");
      call.arguments = Value::dict({{Value::string("key"), Value::string(unique("value"))}});
    }
  }
  return stand_in;
}

std::string shape_of(const Conversation& chat) {
  std::string shape = chat.learnt_from ? "" : "all;";
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const Message& message = chat.messages[i];
    const auto [reasoning, rest] = halves_of(message);
    shape += message.role;
    for (const bool trait : {chat.is_learnt(i), has_tagged_reasoning(message), is_blank(reasoning),
                             is_blank(rest), is_blank(message.reasoning)}) {
      shape += trait ? '1' : '0';
    }
    shape.append(message.calls.size(), '+');
    for (const auto& field : message.fields) shape += "," + field.first.as_string();
    shape += ';';
  }
  for (const auto& [name, value] : chat.variables) {
    shape += name.as_string() + jinja::to_json(value);
  }
  return shape;
}

}  // namespace xlaunch
