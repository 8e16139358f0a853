#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "runtime/data/chat/chat_template.h"

namespace xlaunch {

// Text with a mark for each byte: 1 where it is learnt.
struct MarkedText {
  std::string text;
  std::string marks;
};

// Turns conversations into text to learn from. Safe to share between threads.
class ChatFormat {
 public:
  // `for_tools`, if any, renders the conversations that have tools. Generation stops at any of the
  // `end_tokens`, of which the tokenizer's own comes last. If there are `fixed_stops`, it stops
  // only at those.
  ChatFormat(ChatTemplate usual, std::optional<ChatTemplate> for_tools,
             std::vector<std::string> end_tokens, std::vector<std::string> fixed_stops);

  const ChatTemplate& usual_template() const { return usual_; }
  const ChatTemplate& template_for_tools() const { return for_tools_ ? *for_tools_ : usual_; }

  // Each learnt turn is marked in exactly one of the texts, after the prompt that it has when it is
  // served. One text does for all turns unless the template rewrites earlier ones. Refuses a
  // conversation of which the template drops any part that the row's marks do not exclude.
  std::vector<MarkedText> render(const Conversation& chat) const;

 private:
  // The token that must follow a last answer because the template writes no stop there, if any.
  const std::string* missing_stop(const ChatTemplate& chat_template) const;
  void check_shape(const ChatTemplate& chat_template, const Conversation& chat) const;

  ChatTemplate usual_;
  std::optional<ChatTemplate> for_tools_;
  std::vector<std::string> end_tokens_;
  std::vector<std::string> fixed_stops_;
  mutable std::mutex mutex_;
  mutable std::unordered_set<size_t> checked_shapes_;  // their hashes
};

}  // namespace xlaunch
