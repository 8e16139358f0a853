#pragma once

#include <vector>

#include "runtime/data/chat/chat_template.h"

namespace xlaunch {

// A rendering of a conversation's first messages, and the learnt turns that lie in it as served.
struct Transcript {
  struct Answer {
    size_t index = 0;  // of its message
    jinja::Span span;
  };

  Rendering rendering;
  std::vector<Answer> answers;  // in order
};

// As few transcripts as hold every learnt turn, the shortest first. Throws DroppedPart if the
// template leaves a part of the conversation out.
std::vector<Transcript> make_transcripts(const ChatTemplate& chat_template,
                                         const Conversation& chat);

}  // namespace xlaunch
