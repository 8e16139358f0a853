#include "runtime/data/encoding/judged_encoder.h"

#include <algorithm>
#include <cmath>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/chat/columns.h"
#include "runtime/data/chat/rendered_parts.h"
#include "runtime/data/encoding/row_encoding.h"
#include "runtime/data/examples/judgements.h"
#include "runtime/data/examples/packing.h"
#include "runtime/job/settings/setting.h"
#include "runtime/text/jinja/printing.h"

namespace xlaunch {
namespace {

size_t shared_ids(const std::vector<int32_t>& one, const std::vector<int32_t>& other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

Example with_targets_from(const std::vector<int32_t>& ids, size_t prompt) {
  Example example{ids, ids};
  std::fill_n(example.labels.begin(), prompt, ignored_label);
  return example;
}

int32_t count_targets(const Example& example) {
  return static_cast<int32_t>(
      std::count_if(example.labels.begin() + 1, example.labels.end(), is_target));
}

Example cut_to(Example example, int64_t max_length) {
  return std::move(cut_examples({std::move(example)}, max_length).front());
}

// `cut` has lost some tokens already.
Example left_out(const Example& cut, int32_t answers) {
  if (cut.origin.lost_targets == 0) refuse("the answer has no token to score; give it some");
  return {{0},
          {ignored_label},
          {.lost_tokens = cut.origin.lost_tokens + static_cast<int32_t>(cut.ids.size()),
           .lost_targets = cut.origin.lost_targets + count_targets(cut),
           .cut_answers = answers}};
}

double read_margin(const Value& row) {
  const Value* cell = find_column(row, {"margin"});
  if (cell == nullptr) return 0;
  const std::optional<double> margin =
      cell->is_number() ? cell->as_real() : parse_real(trim(jinja::to_text(*cell)));
  if (!margin || !std::isfinite(*margin)) {
    refuse("margin is {}; it must be a number", jinja::to_json(*cell).substr(0, 40));
  }
  return *margin;
}

}  // namespace

std::vector<Example> JudgedEncoder::encode(const Value& row) {
  const bool takes_labels = spec_.form == RowForm::labelled;
  std::vector<Sequence> sequences = given_ids(row);
  const bool is_pair = sequences.empty() ? find_rejected(row) != nullptr : sequences.size() == 2;
  const std::optional<bool> label = takes_labels && !is_pair ? read_label(row) : std::nullopt;
  if (!is_pair && !label) refuse_unjudged(row, spec_.form);
  if (sequences.empty()) {
    sequences = tokenize(read_judged(row, spec_, sources_.files().has_chat_template()));
  }
  for (const Sequence& sequence : sequences) {
    if (sequence.ids.empty()) refuse("an answer and its prompt have no tokens; give them some");
  }
  const size_t prompt = std::min(sequences.front().prompt, sequences.back().prompt);
  const size_t excess = prompt - std::min<size_t>(prompt, spec_.max_prompt_length.value_or(prompt));
  for (Sequence& sequence : sequences) {
    sequence.ids.erase(sequence.ids.begin(), sequence.ids.begin() + excess);
    sequence.prompt -= excess;
  }

  if (!takes_labels) return {pair_of(sequences, row)};
  if (label) return {labelled(sequences.front(), *label)};
  std::vector<Example> examples{labelled(sequences[0], true), labelled(sequences[1], false)};
  examples.back().origin.continues_row = 1;
  return examples;
}

// Empty unless the row's ids are to be used. Only TRL's reward trainer prefers them to text.
std::vector<JudgedEncoder::Sequence> JudgedEncoder::given_ids(const Value& row) const {
  const bool has_text =
      find_rejected(row) != nullptr || find_column(row, {"completion"}) != nullptr;
  if (has_text && spec_.form != RowForm::ranked) return {};
  const auto read = [&](std::string_view name) { return read_numbers(row, name, vocab_size_); };
  std::vector<std::vector<int32_t>> answers;
  for (const std::string suffix : {"_ids", "_input_ids"}) {
    auto chosen = read("chosen" + suffix);
    auto rejected = read("rejected" + suffix);
    if (answers.empty() && chosen && rejected) answers = {std::move(*chosen), std::move(*rejected)};
  }
  if (auto completion = read("completion_ids"); completion && answers.empty()) {
    answers = {std::move(*completion)};
  }
  if (answers.empty()) return {};

  const auto prompt = read("prompt_ids");
  if (!prompt && answers.size() == 1) refuse("the row has completion_ids; give it prompt_ids too");
  const size_t length = prompt ? prompt->size() : shared_ids(answers.front(), answers.back());
  std::vector<Sequence> sequences;
  sequences.reserve(answers.size());
  for (std::vector<int32_t>& ids : answers) {
    if (prompt) ids.insert(ids.begin(), prompt->begin(), prompt->end());
    sequences.push_back({std::move(ids), length});
  }
  return sequences;
}

// An answer begins where the tokens part from those of the prompt alone, since a token may reach
// across the seam.
std::vector<JudgedEncoder::Sequence> JudgedEncoder::tokenize(const JudgedRow& judged) {
  const auto* plain = std::get_if<PlainText>(&judged.prompt);
  if (plain == nullptr) return tokenize_chats(judged);
  const std::vector<int32_t> prompt = framed_ids_of(plain->text());
  const std::string_view end = sources_.files().tokenizer().spelling(sources_.end_id());
  std::vector<Sequence> sequences;
  sequences.reserve(judged.answered.size());
  for (const Content& whole : judged.answered) {
    std::string text = std::get<PlainText>(whole).text();
    if (!text.ends_with(end)) text += end;
    std::vector<int32_t> ids = framed_ids_of(text);
    const size_t shared = shared_ids(prompt, ids);
    sequences.push_back({std::move(ids), shared});
  }
  return sequences;
}

std::vector<JudgedEncoder::Sequence> JudgedEncoder::tokenize_chats(const JudgedRow& judged) {
  const auto& prompt = std::get<Conversation>(judged.prompt);
  const ChatFormat& format = sources_.chat_format();
  const ChatTemplate& chat_template =
      prompt.variable("tools") ? format.template_for_tools() : format.usual_template();
  // If one answer switches the template's reasoning on, that holds for the prompt and the other.
  Script opening = chat_template.script_of(prompt);
  std::vector<Script> scripts;
  scripts.reserve(judged.answered.size());
  for (const Content& whole : judged.answered) {
    const Script& script =
        scripts.emplace_back(chat_template.script_of(std::get<Conversation>(whole)));
    if (script.variables.size() > opening.variables.size()) opening.variables = script.variables;
  }
  std::vector<int32_t> prompt_ids;
  if (spec_.form != RowForm::ranked) {
    prompt_ids = ids_of(chat_template.render(opening, prompt.messages.size(), true).text);
  }

  std::vector<Sequence> sequences;
  sequences.reserve(scripts.size());
  for (size_t i = 0; i < scripts.size(); ++i) {
    const auto& chat = std::get<Conversation>(judged.answered[i]);
    scripts[i].variables = opening.variables;
    const Rendering rendering = chat_template.render(scripts[i], chat.messages.size(), false);
    require_context(chat_template, chat, rendering);
    if (chat.messages.back().is_assistant()) {
      require_answer(chat_template, chat.messages.back(), rendering.text);
    }
    std::vector<int32_t> ids = ids_of(rendering.text);
    const size_t shared = shared_ids(prompt_ids, ids);
    sequences.push_back({std::move(ids), shared});
  }
  return sequences;
}

std::vector<int32_t> JudgedEncoder::ids_of(const std::string& text) {
  const TokenizerFiles& files = sources_.files();
  if (!tokenizer_) tokenizer_.emplace(files.tokenizer());
  std::vector<int32_t> ids = tokenizer_->encode(text, std::string(text.size(), 0)).ids;
  files.require_in_vocabulary(ids, vocab_size_);
  return ids;
}

std::vector<int32_t> JudgedEncoder::framed_ids_of(const std::string& text) {
  const TokenizerFiles& files = sources_.files();
  std::vector<int32_t> ids = files.tokenizer().prefix();
  std::ranges::copy(ids_of(text), std::back_inserter(ids));
  std::ranges::copy(files.tokenizer().suffix(), std::back_inserter(ids));
  files.require_in_vocabulary(ids, vocab_size_);
  return ids;
}

Example JudgedEncoder::pair_of(const std::vector<Sequence>& both, const Value& row) const {
  const bool is_ranked = spec_.form == RowForm::ranked;
  const size_t prompt = is_ranked ? 0 : std::min(both[0].prompt, both[1].prompt);
  Example pair;
  for (const Sequence& sequence : both) {
    Example one = cut_to(with_targets_from(sequence.ids, prompt), spec_.max_length);
    one.labels.front() = example_start_label;
    std::ranges::copy(one.ids, std::back_inserter(pair.ids));
    std::ranges::copy(one.labels, std::back_inserter(pair.labels));
    pair.origin.lost_tokens += one.origin.lost_tokens;
    pair.origin.lost_targets += one.origin.lost_targets;
    pair.origin.cut_answers += one.origin.cut_answers;
  }
  if (is_ranked) pair.note = Judgement{.margin = read_margin(row)}.as_note();
  // A reward model judges by an example's end, so a cut one is of no use to it.
  if (count_targets(pair) == 0 || (is_ranked && pair.origin.lost_tokens > 0)) {
    return left_out(pair, 2);
  }
  return pair;
}

Example JudgedEncoder::labelled(const Sequence& sequence, bool is_desirable) const {
  Example example = cut_to(with_targets_from(sequence.ids, sequence.prompt), spec_.max_length);
  if (count_targets(example) == 0) return left_out(example, 1);
  const auto lost = sequence.ids.begin() + std::ssize(example.ids);
  const auto kept =
      std::min<int64_t>(example.origin.lost_tokens, static_cast<int64_t>(sequence.prompt));
  example.note = Judgement{is_desirable, {lost, lost + kept}}.as_note();
  return example;
}

}  // namespace xlaunch
