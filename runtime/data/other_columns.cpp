#include "runtime/data/other_columns.h"

#include <algorithm>

#include "env/error.h"
#include "env/text.h"
#include "runtime/data/jinja/printing.h"
#include "runtime/data/jinja/strings.h"

namespace xlaunch {
namespace {

using Type = Value::Type;

bool repeats(const Content& content, const Value& cell) {
  if (!cell.is(Type::string)) return false;
  const auto holds = [wanted = trim(cell.as_string())](std::string_view text) {
    return jinja::find_text(text, wanted) != std::string_view::npos;
  };
  if (const auto* plain = std::get_if<PlainText>(&content)) {
    return std::ranges::any_of(plain->passages, holds, &Passage::text);
  }
  return std::ranges::any_of(std::get<Conversation>(content).messages, [&](const Message& message) {
    return holds(message.content) || holds(message.reasoning);
  });
}

// Data sets keep the question and the answer that they made a whole conversation from beside it.
bool is_whole_conversation(const Columns& columns, const Content& content) {
  const auto* chat = std::get_if<Conversation>(&content);
  return chat != nullptr && std::ranges::any_of(chat->messages, &Message::is_assistant) &&
         find_column(columns.row(), {"messages", "conversations", "conversation"}) != nullptr;
}

}  // namespace

void refuse_preferences(const Value& row) {
  const Value* chosen = find_column(row, {"chosen"});
  const Value* messages = chosen != nullptr ? find_column(row, {"messages"}) : nullptr;
  // UltraFeedback's rows for supervised tuning repeat the better conversation as `messages`.
  if (messages != nullptr && jinja::to_json(*messages) == jinja::to_json(*chosen)) return;
  for (const char* name : {"rejected", "rejected_response", "rejected_messages"}) {
    const Value* cell = find_column(row, {name});
    if (cell == nullptr || cell->is_number() || is_empty_cell(*cell)) continue;
    refuse(
        "the column {:?} makes this preference data, and xlaunch trains only on answers to "
        "imitate; make rows of the prompt and the better answer alone",
        name);
  }
  for (const std::string_view name : {"label", "kto_tag"}) {
    const Value* cell = find_column(row, {name});
    if (cell == nullptr || truth_of(*cell) != false) continue;
    // A label of 0 is a class, as in data for classification.
    if (name == "label" && to_lower(trim(jinja::to_text(*cell))) != "false") continue;
    refuse(
        "{} is false, which makes this preference data with an answer to avoid, and xlaunch "
        "trains only on answers to imitate; --skip_bad_rows leaves such rows out",
        name);
  }
}

void refuse_unused_content(const Columns& columns, const Content& content) {
  refuse_media(columns.row());
  const auto check = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      const Value* cell = find_column(columns.row(), {name});
      if (!cell || columns.is_taken(*cell) || is_empty_cell(*cell) || cell->is_number()) continue;
      if (repeats(content, *cell)) continue;
      refuse(
          "the column {0:?} has no place beside {1}, and would not be learnt from; put it in "
          "with column_templates, or leave it out with --ignore_columns {0}",
          columns.name_of(*cell), columns.describe_taken());
    }
  };
  check({"system", "system_prompt", "system_message", "context", "history", "tools", "functions",
         "documents", "tool_calls", "reasoning", "reasoning_content", "thinking",
         "chain_of_thought"});
  if (is_whole_conversation(columns, content)) return;
  check(
      {"instruction", "prompt", "question", "query", "input", "output", "response", "completion"});
}

}  // namespace xlaunch
