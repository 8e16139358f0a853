// A template's {% generation %} blocks say what the assistant says. Most have none, but nearly all
// write each message in one pass of a loop, which the renderer reports; the answer is that pass's
// output without its header. For the rest, the conversation is rendered up to each answer.

#include "runtime/data/chat_format.h"

#include <algorithm>
#include <unordered_map>

#include "env/error.h"
#include "runtime/data/jinja/strings.h"
#include "runtime/data/messages.h"

namespace xlaunch {
namespace {

using jinja::Side;
using jinja::Span;
using jinja::strip_blanks;
constexpr size_t npos = std::string_view::npos;

// Rendering up to each answer takes time that grows with the square of their number.
constexpr size_t most_messages_by_prefixes = 512;

std::string_view part(std::string_view text, Span span) {
  return text.substr(span.begin, span.end - span.begin);
}

size_t common_prefix(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// What the loops wrote for each message, if it is more than white space.
std::unordered_multimap<const Value::Dict*, Span> turns_of(const jinja::Rendered& whole) {
  std::unordered_multimap<const Value::Dict*, Span> turns;
  for (const auto& [item, span] : whole.iterations) {
    if (!strip_blanks(part(whole.text, span)).empty()) turns.emplace(item, span);
  }
  return turns;
}

}  // namespace

ChatFormat::ChatFormat(jinja::Template source,
                       const std::map<std::string, std::string>& special_tokens,
                       std::vector<std::string> end_tokens)
    : template_(std::move(source)), end_tokens_(std::move(end_tokens)) {
  for (const auto& [name, token] : special_tokens) {
    special_tokens_.emplace_back(Value::string(name), Value::string(token));
  }
  study_an_exchange();
}

jinja::Rendered ChatFormat::run(const Conversation& chat, size_t messages,
                                bool add_generation_prompt) const {
  // Of two variables with one name, the first counts.
  jinja::Variables variables{
      {"messages", Value::list({chat.messages.begin(), chat.messages.begin() + messages})},
      {"add_generation_prompt", Value::boolean(add_generation_prompt)}};
  for (const Value::Dict* more : {&chat.variables, &special_tokens_}) {
    for (const auto& [name, value] : *more) variables.emplace_back(name.as_string(), value);
  }
  for (const char* name : {"tools", "documents"}) variables.emplace_back(name, Value::none());
  return template_.render(std::move(variables));
}

void ChatFormat::study_an_exchange() {
  const std::string answer = "7f3a9c";
  Conversation chat{{make_message("user", "Hello?"), make_message("assistant", answer)}};
  // Some templates demand a system message, and others forbid one.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      const jinja::Rendered whole = run(chat, chat.messages.size(), false);
      const std::string prompt = run(chat, chat.messages.size() - 1, true).text;
      const size_t answer_at = std::min(whole.text.rfind(answer), whole.text.size());
      ends_answers_ = std::ranges::any_of(end_tokens_, [&](const std::string& token) {
        return whole.text.find(token, answer_at) != npos;
      });
      const auto turns = turns_of(whole);
      const auto turn = turns.find(&chat.messages.back().as_dict());
      const size_t prompted = std::min(common_prefix(whole.text, prompt), answer_at);
      if (turn != turns.end() && answer_at >= turn->second.begin && answer_at < turn->second.end) {
        header_ = part(whole.text, {turn->second.begin, std::max(turn->second.begin, prompted)});
      }
      return;
    } catch (const Refusal&) {
      chat.messages.insert(chat.messages.begin(), make_message("system", "Be brief."));
    }
  }
}

MarkedText ChatFormat::render(const Conversation& chat) const {
  jinja::Rendered whole = run(chat, chat.messages.size(), false);
  std::string marks(whole.text.size(), chat.learnt_from ? 0 : 1);
  if (chat.learnt_from) {
    for (const Span span : learnt_spans(chat, whole)) {
      std::fill(marks.begin() + span.begin, marks.begin() + span.end, 1);
    }
  }
  return {std::move(whole.text), std::move(marks)};
}

ChatFormat::Spans ChatFormat::learnt_spans(const Conversation& chat,
                                           const jinja::Rendered& whole) const {
  const Value::List& messages = chat.messages;
  const size_t first = *chat.learnt_from;
  if (first == 0 && !whole.generations.empty()) return whole.generations;
  if (std::ssize(whole.generations) == std::ranges::count_if(messages, is_assistant)) {
    const auto earlier = std::count_if(messages.begin(), messages.begin() + first, is_assistant);
    return {whole.generations.begin() + earlier, whole.generations.end()};
  }

  const auto turns = turns_of(whole);
  Spans spans;
  for (size_t i = first; i < messages.size(); ++i) {
    if (!is_assistant(messages[i])) continue;
    const auto [turn, end] = turns.equal_range(&messages[i].as_dict());
    const bool is_one_turn = header_ && std::distance(turn, end) == 1;
    spans.push_back(with_end_token(whole.text, is_one_turn
                                                   ? answer_in_turn(whole.text, turn->second)
                                                   : answer_by_prefixes(chat, i, whole.text)));
  }
  return spans;
}

Span ChatFormat::answer_in_turn(std::string_view text, Span turn) const {
  const std::string_view written = part(text, turn);
  // A first turn may begin with the start token, and one after a tool's with something else.
  const size_t at = written.find(*header_);
  return {turn.begin + (at != npos ? at + header_->size() : common_prefix(written, *header_)),
          turn.end};
}

Span ChatFormat::answer_by_prefixes(const Conversation& chat, size_t index,
                                    std::string_view text) const {
  if (index > 0 && index < most_messages_by_prefixes) {
    const std::string prompt = run(chat, index, true).text;
    const std::string answered = run(chat, index + 1, false).text;
    const std::string_view through = strip_blanks(answered, Side::right);
    const size_t begin = common_prefix(through, prompt);
    if (text.starts_with(through) && begin >= strip_blanks(prompt, Side::right).size()) {
      return {begin, through.size()};
    }
  }
  refuse(
      "{} does not show where the answer in message {} lies; put {{% generation %}} blocks "
      "around the answers in a --chat_template, or set assistant_only_loss to false",
      template_.name(), index);
}

// White space after a turn is not the model's to write, but an end token there is.
Span ChatFormat::with_end_token(std::string_view text, Span answer) const {
  answer.end = answer.begin + strip_blanks(part(text, answer), Side::right).size();
  const std::string_view rest = strip_blanks(text.substr(answer.end), Side::left);
  const bool is_last_of_text = std::ranges::count(end_tokens_, strip_blanks(rest, Side::right)) > 0;
  for (const std::string& token : end_tokens_) {
    if (part(text, answer).ends_with(token) && !is_last_of_text) return answer;
  }
  for (const std::string& token : end_tokens_) {
    if (rest.starts_with(token)) return {answer.begin, text.size() - rest.size() + token.size()};
  }
  return answer;
}

}  // namespace xlaunch
