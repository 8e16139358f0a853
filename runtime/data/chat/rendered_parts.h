#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "env/base/error.h"
#include "runtime/data/chat/chat_template.h"

// The check that a template wrote every part of a row. Templates trim, escape and re-space text, so
// a part counts as written if all of its words are.
namespace xlaunch {

class DroppedPart : public Refusal {
 public:
  using Refusal::Refusal;
};

// The first part of a learnt turn that `answer` lacks, as the row names it.
std::optional<std::string> missing_from_answer(const ChatTemplate& chat_template,
                                               const Message& message, std::string_view answer);

// Throws DroppedPart unless `answer` holds the reasoning, content and calls of this learnt turn.
void require_answer(const ChatTemplate& chat_template, const Message& message,
                    std::string_view answer);

// Throws DroppedPart unless the rendering holds the tools, the documents and its messages other
// than learnt turns. As when served, the reasoning of those messages may be left out.
void require_context(const ChatTemplate& chat_template, const Conversation& chat,
                     const Rendering& rendering);

// A short text such as "4" is found in an output whether it was written or not. So the check also
// runs on a stand-in: a conversation of the same shape in which each part is a unique number.
Conversation stand_in_for(const Conversation& chat);
// Equal for conversations whose stand-ins render alike.
std::string shape_of(const Conversation& chat);

}  // namespace xlaunch
