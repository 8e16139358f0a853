#pragma once

#include "runtime/data/chat/chat_template.h"

namespace xlaunch {

// An assistant's turn as it is served: the prompt that the messages before it make, then what the
// model is to write.
struct ServedTurn {
  Rendering rendering;
  jinja::Span answer;  // without blanks at its end
};

// `through` is the rendering of the messages up to and including the one at `index`.
ServedTurn serve_turn(const ChatTemplate& chat_template, const Conversation& chat,
                      const Script& script, size_t index, Rendering through);

// Where a rendering of more messages holds the same prompt and answer, if it does. It may leave out
// an empty pair of reasoning tags.
std::optional<jinja::Span> find_served_turn(const Rendering& longer, const ServedTurn& turn);

// What a loop's pass wrote after the header of an assistant's turn.
jinja::Span answer_in_pass(const ChatTemplate& chat_template, const Rendering& rendering,
                           jinja::Span pass);

jinja::Span without_trailing_blanks(const Rendering& rendering, jinja::Span span);

}  // namespace xlaunch
