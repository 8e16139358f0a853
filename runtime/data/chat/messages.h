#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/chat/marks.h"
#include "runtime/data/chat/tool_calls.h"
#include "runtime/text/value.h"

namespace xlaunch {

inline constexpr std::string_view reasoning_opens = "<think>";
inline constexpr std::string_view reasoning_closes = "</think>";

// One message of a conversation, whichever tool wrote it.
struct Message {
  std::string role;
  std::string content;
  std::string reasoning;  // if the row gives it apart from the content
  std::vector<ToolCall> calls;
  Value::Dict fields;  // the others, such as tool_call_id, for the template
  // Whether the row itself says that this message is learnt.
  std::optional<bool> mark;
  // The reasoning and the content in pieces, if the row marks only some of them as learnt.
  std::vector<Passage> passages;
  // For refusals: where the row holds the message, and its name for the reasoning.
  std::string place;
  std::string reasoning_field;

  bool is_assistant() const { return role == "assistant"; }
};

// Appends the messages in the column `name`. Takes the forms of OpenAI, ShareGPT, axolotl,
// LLaMA-Factory and ms-swift.
void append_messages(std::vector<Message>& messages, const Value& column, std::string_view name);

struct Conversation {
  std::vector<Message> messages;
  // The assistant's turns from this message on are learnt. Empty: every token is.
  std::optional<size_t> learnt_from;
  // More variables for the template, such as `tools`.
  Value::Dict variables;

  bool is_learnt(size_t index) const;
  bool learns_any(size_t first, size_t end) const;
  const Value* variable(std::string_view name) const;
};

}  // namespace xlaunch
