// Turns are taken from the last to the first. Each joins the transcript at hand if that holds it as
// it is served, and otherwise begins a shorter one.
//
// Rendering each turn's prompt would take time that grows with the square of their number. So once
// a turn has been found as served, the earlier turns of its kind are taken from their loop passes.

#include "runtime/data/chat/transcripts.h"

#include <algorithm>
#include <map>

#include "runtime/data/chat/rendered_parts.h"
#include "runtime/data/chat/served_turn.h"

namespace xlaunch {
namespace {

using jinja::Span;

// The limits for a conversation in which more than a few turns need a rendering of their own.
constexpr size_t few_turns = 16;
constexpr size_t most_turns_apart = 512;
constexpr size_t most_bytes_apart = size_t{256} << 20;

bool reasons(const Message& message) {
  return !message.reasoning.empty() ||
         (message.is_assistant() && message.content.find(reasoning_closes) != std::string::npos);
}

// What a loop's pass wrote around an answer.
struct Frame {
  std::string before;
  std::string after;
};

class Arranger {
 public:
  Arranger(const ChatTemplate& chat_template, const Conversation& chat)
      : template_(chat_template), chat_(chat), script_(chat_template.script_of(chat)) {
    for (size_t i = 0; i < chat.messages.size(); ++i) {
      const Message& message = chat.messages[i];
      const Round before = i > 0 ? rounds_.back() : Round{};
      rounds_.push_back(message.role == "user"
                            ? Round{before.number + 1, false}
                            : Round{before.number, before.has_reasoning || reasons(message)});
      if (message.is_assistant() && chat.is_learnt(i)) turns_.push_back(i);
    }
  }

  std::vector<Transcript> arrange() {
    begin_transcript(template_.render(script_, chat_.messages.size(), false));
    for (size_t i = turns_.size(); i-- > 0;) {
      const Span span = place(turns_[i]);
      transcripts_.back().answers.push_back({turns_[i], span});
    }
    if (is_whole_of_no_use()) transcripts_.erase(transcripts_.begin());
    std::ranges::reverse(transcripts_);
    for (Transcript& transcript : transcripts_) {
      std::ranges::reverse(transcript.answers);
      if (!turns_.empty() || !chat_.learnt_from) {
        require_context(template_, chat_, transcript.rendering);
      }
    }
    return std::move(transcripts_);
  }

 private:
  // A user's message and all that follows it before the next.
  struct Round {
    size_t number = 0;
    bool has_reasoning = false;  // so far
  };

  void begin_transcript(Rendering rendering) {
    transcripts_.push_back({std::move(rendering)});
    frames_.clear();
  }

  // All that templates look at when they decide how to write a turn and those before it.
  std::string kind_of(size_t index) const {
    const Message& message = chat_.messages[index];
    const size_t last = transcripts_.back().rendering.turns.size() - 1;
    std::string kind = index > 0 ? chat_.messages[index - 1].role : "";
    for (const bool trait :
         {message.content.empty(), message.calls.empty(), reasons(message), index == last,
          rounds_[index].has_reasoning, rounds_[index].number == rounds_[last].number}) {
      kind += trait ? '1' : '0';
    }
    return kind;
  }

  std::optional<Span> find_by_kind(size_t index) const {
    const Rendering& rendering = transcripts_.back().rendering;
    const auto known = frames_.find(kind_of(index));
    const auto turn = rendering.turns[index];
    if (known == frames_.end() || !turn) return std::nullopt;
    const auto& [before, after] = known->second;
    const std::string_view pass = rendering.part(*turn);
    if (!pass.starts_with(before) || !pass.substr(before.size()).ends_with(after)) {
      return std::nullopt;
    }
    const Span span =
        without_trailing_blanks(rendering, {turn->begin + before.size(), turn->end - after.size()});
    if (missing_from_answer(template_, chat_.messages[index], rendering.part(span))) {
      return std::nullopt;
    }
    return span;
  }

  void note_frame(size_t index, Span answer) {
    const Rendering& rendering = transcripts_.back().rendering;
    const auto turn = rendering.turns[index];
    if (!turn || turn->begin > answer.begin || turn->end < answer.end) return;
    frames_[kind_of(index)] = {std::string(rendering.part({turn->begin, answer.begin})),
                               std::string(rendering.part({answer.end, turn->end}))};
  }

  // Empty for a turn that the template takes only as a part of more messages, such as a greeting.
  std::optional<ServedTurn> serve(size_t index) {
    const Rendering& whole = transcripts_.front().rendering;
    if (++served_ > few_turns && (turns_.size() > most_turns_apart ||
                                  turns_.size() * whole.text.size() > most_bytes_apart)) {
      refuse(
          "{} needs each of these {} turns rendered apart, and the limit for that is {} turns "
          "and 256 MiB of text; divide the conversation",
          template_.name(), turns_.size(), most_turns_apart);
    }
    Rendering through;
    try {
      through =
          index + 1 == chat_.messages.size() ? whole : template_.render(script_, index + 1, false);
    } catch (const Refusal&) {
      if (!transcripts_.back().rendering.turns[index]) throw;
      return std::nullopt;
    }
    return serve_turn(template_, chat_, script_, index, std::move(through));
  }

  Span place(size_t index) {
    if (const std::optional<Span> span = find_by_kind(index)) return *span;
    const Rendering& at_hand = transcripts_.back().rendering;
    std::optional<ServedTurn> turn = serve(index);
    if (!turn) {
      const Span span = answer_in_pass(template_, at_hand, *at_hand.turns[index]);
      require_answer(template_, chat_.messages[index], at_hand.part(span));
      return span;
    }
    require_answer(template_, chat_.messages[index], turn->rendering.part(turn->answer));
    if (const std::optional<Span> span = find_served_turn(at_hand, *turn)) {
      note_frame(index, *span);
      return *span;
    }
    begin_transcript(std::move(turn->rendering));
    return turn->answer;
  }

  // Messages after the last learnt turn are the prompt of nothing.
  bool is_whole_of_no_use() const {
    return !turns_.empty() && transcripts_.front().answers.empty() &&
           !chat_.learns_any(turns_.back() + 1, chat_.messages.size());
  }

  const ChatTemplate& template_;
  const Conversation& chat_;
  Script script_;
  std::vector<Round> rounds_;  // for each message
  std::vector<size_t> turns_;  // the assistant's learnt messages
  std::vector<Transcript> transcripts_;
  std::map<std::string, Frame> frames_;  // by kind, in the last transcript
  size_t served_ = 0;
};

}  // namespace

std::vector<Transcript> make_transcripts(const ChatTemplate& chat_template,
                                         const Conversation& chat) {
  return Arranger(chat_template, chat).arrange();
}

}  // namespace xlaunch
