#include "runtime/data/chat/chat_format.h"

#include <algorithm>

#include "runtime/data/chat/rendered_parts.h"
#include "runtime/data/chat/transcripts.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch {
namespace {

using jinja::Side;
using jinja::Span;
using jinja::strip_blanks;

constexpr size_t most_shapes_kept = 1 << 16;

// Marks what one transcript teaches. Its messages before `first` were taught by a shorter one.
class Marker {
 public:
  Marker(const Conversation& chat, const Transcript& transcript, size_t first,
         const std::vector<std::string>& end_tokens)
      : chat_(chat),
        rendering_(transcript.rendering),
        answers_(transcript.answers),
        first_(first),
        end_tokens_(end_tokens),
        marks_(rendering_.text.size(), 0) {}

  std::string mark() {
    if (chat_.learnt_from) {
      mark_answers();
    } else {
      set({start_of_own_messages(), marks_.size()}, true);
    }
    for (const auto& [index, span] : answers_) unmark_passages(chat_.messages[index], span);
    for (size_t i = first_; i < rendering_.turns.size(); ++i) apply_own_mark(i);
    return std::move(marks_);
  }

 private:
  void set(Span span, bool is_learnt) {
    std::fill(marks_.begin() + span.begin, marks_.begin() + span.end, is_learnt);
  }

  size_t start_of_own_messages() const {
    if (first_ == 0) return 0;
    if (const auto turn = rendering_.turns[first_]) return turn->begin;
    return answers_.empty() ? find_content(first_).begin : answers_.front().span.begin;
  }

  // The template's {% generation %} blocks, if it has any, say what of a turn is learnt.
  void mark_answers() {
    const std::vector<Span>& blocks = rendering_.generations;
    const bool has_every_turn =
        std::ssize(answers_) == std::ranges::count_if(chat_.messages, &Message::is_assistant);
    if (has_every_turn) {
      for (const Span block : blocks) set(block, true);
    }
    auto block = blocks.begin();
    for (const auto& [index, span] : answers_) {
      while (block != blocks.end() && block->end <= span.begin) ++block;
      const auto first_block = block;
      for (; block != blocks.end() && block->begin < span.end; ++block) set(*block, true);
      if (block == first_block) set(with_end_token(span), true);
    }
  }

  // White space after a turn is not the model's to write, but an end token there is.
  Span with_end_token(Span answer) const {
    const std::string_view text = rendering_.text;
    const std::string_view rest = strip_blanks(text.substr(answer.end), Side::left);
    const bool ends_text = std::ranges::count(end_tokens_, strip_blanks(rest, Side::right)) > 0;
    for (const std::string& token : end_tokens_) {
      if (rendering_.part(answer).ends_with(token) && !ends_text) return answer;
    }
    for (const std::string& token : end_tokens_) {
      if (rest.starts_with(token)) return {answer.begin, text.size() - rest.size() + token.size()};
    }
    return answer;
  }

  Span find(std::string_view given, Span within, const Message& message) const {
    const std::string_view text = strip_blanks(given);
    const size_t at = jinja::find_text(rendering_.part(within), text);
    if (at == std::string_view::npos) {
      refuse(
          "the chat template rewrites the text of {}, so its marks cannot be placed; remove "
          "them, or use a --chat_template that writes the text as it is",
          message.place);
    }
    return {within.begin + at, within.begin + at + text.size()};
  }

  // The header of a turn names its role, which may be the text of a short message too.
  Span find_content(size_t index) const {
    const Message& message = chat_.messages[index];
    Span within = rendering_.turns[index].value_or(Span{0, marks_.size()});
    const size_t role_at = rendering_.part(within).find(message.role);
    const size_t after_role = role_at + message.role.size();
    if (role_at != std::string_view::npos &&
        jinja::find_text(rendering_.part(within), strip_blanks(message.content), after_role) !=
            std::string_view::npos) {
      within.begin += after_role;
    }
    return find(message.content, within, message);
  }

  // A token often begins with the space before its word, so that space goes with the passage.
  void unmark_passages(const Message& message, Span within) {
    size_t offset = 0;
    for (const Passage& passage : message.passages) {
      // A short passage could be found in what the template writes before the text.
      if (offset == 0 || offset == message.reasoning.size()) {
        const std::string& whole =
            offset < message.reasoning.size() ? message.reasoning : message.content;
        const size_t at = jinja::find_text(rendering_.part(within), strip_blanks(whole));
        if (at != std::string_view::npos) {
          within.begin += strip_blanks(rendering_.part(within).substr(0, at), Side::right).size();
        }
      }
      offset += passage.text.size();
      const Span found = find(passage.text, within, message);
      const size_t before =
          strip_blanks(rendering_.part({within.begin, found.begin}), Side::right).size();
      if (!passage.is_learnt) set({within.begin + before, found.end}, false);
      within.begin = found.end;
    }
  }

  // A row may ask for a user's message to be learnt, or exclude a message when all others are.
  void apply_own_mark(size_t index) {
    const Message& message = chat_.messages[index];
    if (message.mark == true && !message.is_assistant()) {
      const Span content = find_content(index);
      set(content, true);
      unmark_passages(message, content);
    } else if (message.mark == false && !chat_.learnt_from) {
      const auto turn = rendering_.turns[index];
      set(turn ? *turn : find_content(index), false);
    }
  }

  const Conversation& chat_;
  const Rendering& rendering_;
  const std::vector<Transcript::Answer>& answers_;
  size_t first_;
  const std::vector<std::string>& end_tokens_;
  std::string marks_;
};

// A model that never saw a stop token after its answer would not learn to stop.
void end_last_answer(MarkedText& marked, Span answer, const std::string& token) {
  // An empty answer has no marks.
  const size_t learnt = std::max(marked.marks.rfind(1) + 1, answer.end);
  const std::string_view text =
      strip_blanks(std::string_view(marked.text).substr(0, learnt), Side::right);
  const size_t end = text.size();
  if (text.ends_with(token)) return;
  marked.text.replace(end, std::string::npos, token);
  marked.marks.replace(end, std::string::npos, token.size(), 1);
}

// Whether the last thing that a transcript teaches is an answer.
bool ends_in_answer(const Conversation& chat, const Transcript& transcript) {
  return !transcript.answers.empty() &&
         !chat.learns_any(transcript.answers.back().index + 1, transcript.rendering.turns.size());
}

}  // namespace

ChatFormat::ChatFormat(ChatTemplate usual, std::optional<ChatTemplate> for_tools,
                       std::vector<std::string> end_tokens, std::vector<std::string> fixed_stops)
    : usual_(std::move(usual)),
      for_tools_(std::move(for_tools)),
      end_tokens_(std::move(end_tokens)),
      fixed_stops_(std::move(fixed_stops)) {}

const std::string* ChatFormat::missing_stop(const ChatTemplate& chat_template) const {
  const std::string& ending = chat_template.ending();
  if (fixed_stops_.empty()) {
    return ending.empty() && !end_tokens_.empty() ? &end_tokens_.back() : nullptr;
  }
  const auto is_written = [&](const std::string& stop) {
    return ending.find(stop) != std::string::npos;
  };
  return std::ranges::any_of(fixed_stops_, is_written) ? nullptr : &fixed_stops_.front();
}

void ChatFormat::check_shape(const ChatTemplate& chat_template, const Conversation& chat) const {
  const size_t shape = std::hash<std::string>()(shape_of(chat));
  if (const std::scoped_lock lock(mutex_); checked_shapes_.contains(shape)) return;
  try {
    make_transcripts(chat_template, stand_in_for(chat));
  } catch (const DroppedPart&) {
    throw;
  } catch (const Refusal&) {
    // The template has accepted the row itself, so it objects only to the stand-in's numbers.
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (checked_shapes_.size() < most_shapes_kept) checked_shapes_.insert(shape);
}

std::vector<MarkedText> ChatFormat::render(const Conversation& chat) const {
  const ChatTemplate& chat_template = chat.variable("tools") ? template_for_tools() : usual_;
  std::vector<Transcript> transcripts = make_transcripts(chat_template, chat);
  check_shape(chat_template, chat);

  std::vector<MarkedText> texts;
  size_t first = 0;
  for (Transcript& transcript : transcripts) {
    std::string marks = Marker(chat, transcript, first, end_tokens_).mark();
    texts.push_back({std::move(transcript.rendering.text), std::move(marks)});
    if (ends_in_answer(chat, transcript)) {
      const auto [index, answer] = transcript.answers.back();
      if (!chat.messages[index].calls.empty() && chat_template.forgets_to_end_one_call()) {
        end_last_answer(texts.back(), answer, chat_template.ending());
      }
      if (const std::string* stop = missing_stop(chat_template)) {
        end_last_answer(texts.back(), answer, *stop);
      }
    }
    first = transcript.rendering.turns.size();
  }
  return texts;
}

}  // namespace xlaunch
