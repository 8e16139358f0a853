#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/data/content.h"
#include "runtime/data/jinja/template.h"

namespace xlaunch {

// Text with a mark for each byte: 1 where it is learnt.
struct MarkedText {
  std::string text;
  std::string marks;
};

// A chat template, and the knowledge of which part of its output the assistant says.
class ChatFormat {
 public:
  // `special_tokens` are the template's variables, such as eos_token. Generation stops at any of
  // the `end_tokens`.
  ChatFormat(jinja::Template source, const std::map<std::string, std::string>& special_tokens,
             std::vector<std::string> end_tokens);

  // The text is what transformers' apply_chat_template gives.
  MarkedText render(const Conversation& chat) const;

  // False if the template lets an answer run on without an end token.
  bool ends_answers() const { return ends_answers_; }

 private:
  using Spans = std::vector<jinja::Span>;

  jinja::Rendered run(const Conversation& chat, size_t messages, bool add_generation_prompt) const;
  void study_an_exchange();
  Spans learnt_spans(const Conversation& chat, const jinja::Rendered& whole) const;
  jinja::Span answer_in_turn(std::string_view text, jinja::Span turn) const;
  jinja::Span answer_by_prefixes(const Conversation& chat, size_t index,
                                 std::string_view text) const;
  jinja::Span with_end_token(std::string_view text, jinja::Span answer) const;

  jinja::Template template_;
  Value::Dict special_tokens_;
  std::vector<std::string> end_tokens_;
  // How an assistant's turn begins, as far as the generation prompt supplies it. Empty if
  // the template does not write turns in a loop.
  std::optional<std::string> header_;
  bool ends_answers_ = true;
};

}  // namespace xlaunch
