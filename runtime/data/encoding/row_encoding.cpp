#include "runtime/data/encoding/row_encoding.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "env/base/error.h"
#include "runtime/data/chat/content.h"
#include "runtime/data/chat/other_columns.h"
#include "runtime/data/chat/reshaper.h"
#include "runtime/data/encoding/judged_encoder.h"
#include "runtime/data/encoding/prompt_encoder.h"
#include "runtime/data/encoding/prompt_rows.h"
#include "runtime/data/examples/encoder.h"
#include "runtime/data/examples/packing.h"

namespace xlaunch {
namespace {

using Numbers = std::vector<int32_t>;

// Part of the cache's key. Raise it with any change that gives the same input other examples.
constexpr int64_t encoding_version = 2;

template <class Load>
decltype(auto) blaming_no_row(Load load) {
  try {
    return load();
  } catch (const Refusal& cause) {
    throw SetupRefusal(cause.what());
  }
}

void append_token(Example& example, int32_t id, bool learnt) {
  example.ids.push_back(id);
  example.labels.push_back(learnt ? id : ignored_label);
}

// An empty row keeps its place, with a token that nothing is learnt from.
Example never_empty(Example example) {
  if (example.ids.empty()) append_token(example, 0, false);
  return example;
}

std::vector<Example> alone(Example example) {
  std::vector<Example> examples;
  examples.push_back(never_empty(std::move(example)));
  return examples;
}

}  // namespace

std::optional<Numbers> read_numbers(const Value& row, std::string_view name, int64_t limit) {
  const Value* column = row.find(name);
  if (column == nullptr || column->is_missing()) return std::nullopt;
  if (!column->is(Value::Type::list)) {
    refuse("{} is {}; it must be a list of whole numbers", name, describe_type(*column));
  }
  Numbers numbers;
  numbers.reserve(column->as_list().size());
  for (const Value& item : column->as_list()) {
    if (!item.is_number()) {
      refuse("{}[{}] is {}; it must be a whole number", name, numbers.size(), describe_type(item));
    }
    const double number = item.as_real();
    const bool in_range = number >= 0 && number < static_cast<double>(limit);
    if (!in_range && (name != "labels" || number != ignored_label)) {
      if (name.find("mask") != std::string_view::npos) {
        refuse("{}[{}] is {}; it must be 0 or 1", name, numbers.size(), number);
      }
      refuse("{}[{}] is {}, outside the model's vocabulary of {}; use this model's tokenizer", name,
             numbers.size(), number, limit);
    }
    if (static_cast<int32_t>(number) != number) {
      refuse("{}[{}] is {}; it must be a whole number", name, numbers.size(), number);
    }
    numbers.push_back(static_cast<int32_t>(number));
  }
  return numbers;
}

Example read_token_row(const Value& row, int64_t vocab_size, const DataSpec& spec) {
  const Numbers ids = read_numbers(row, "input_ids", vocab_size).value();
  const auto read_beside = [&](std::string_view name, int64_t limit) {
    auto numbers = read_numbers(row, name, limit);
    if (numbers && numbers->size() != ids.size()) {
      refuse("{} has {} entries and input_ids has {}; give one for each token, unshifted", name,
             numbers->size(), ids.size());
    }
    return numbers;
  };

  const auto given_labels = read_beside("labels", vocab_size);
  Numbers labels = given_labels.value_or(ids);
  for (const auto& [name, wanted] : {std::pair{"completion_mask", spec.completion_only_loss},
                                     {"assistant_masks", spec.assistant_only_loss}}) {
    const auto learnt = wanted == false ? std::nullopt : read_beside(name, 2);
    if (wanted == true && !learnt && !given_labels) {
      refuse("the loss is set to cover only a part, but the row has no labels or {}; add one",
             name);
    }
    for (size_t i = 0; learnt && i < ids.size(); ++i) {
      if ((*learnt)[i] == 0) labels[i] = ignored_label;
    }
  }
  const auto attended = read_beside("attention_mask", 2);
  if (!attended) return {ids, std::move(labels)};

  Example example;
  for (size_t i = 0; i < ids.size(); ++i) {
    if ((*attended)[i] == 0) continue;
    example.ids.push_back(ids[i]);
    example.labels.push_back(labels[i]);
  }
  return example;
}

class RowEncoding::Encoder {
 public:
  explicit Encoder(RowEncoding& shared) : shared_(shared), spec_(shared.spec_) {}

  std::vector<Example> encode(const Value& given) {
    const Value kept = without_columns(given, spec_.ignored_columns);
    if (shared_.column_templates_.drops_labels()) refuse_bad_answer(kept);
    const Value row = shared_.column_templates_.apply(kept);
    const Value* ids = spec_.text_column.empty() ? row.find("input_ids") : nullptr;
    if (ids != nullptr && !ids->is_missing()) {
      refuse_bad_answer(row);
      return cut_examples(alone(read_token_row(row, shared_.vocab_size_, spec_)), spec_.max_length);
    }
    if (files_ == nullptr) files_ = &shared_.files();
    if (!tokenizer_) tokenizer_.emplace(files_->tokenizer());
    return std::visit([this](const auto& content) { return examples_of(content); },
                      read_content(row, spec_, files_->has_chat_template()));
  }

 private:
  Example in_vocabulary(Example example) const {
    files_->require_in_vocabulary(example.ids, shared_.vocab_size_);
    return example;
  }

  // The template writes whatever start and end tokens the model expects.
  std::vector<Example> examples_of(const Conversation& chat) {
    if (chat.messages.empty()) return alone({});
    if (chat_format_ == nullptr) chat_format_ = &shared_.chat_format();
    std::vector<Example> examples;
    for (const auto& [text, marks] : chat_format_->render(chat)) {
      examples.push_back(never_empty(in_vocabulary(tokenizer_->encode(text, marks))));
    }
    return cut_examples(std::move(examples), spec_.max_length);
  }

  std::vector<Example> examples_of(const PlainText& plain) {
    Example example = never_empty(in_vocabulary(tokenize(plain)));
    if (plain.is_document) return split_document(std::move(example), spec_.max_length);
    return cut_examples(alone(std::move(example)), spec_.max_length);
  }

  // Plain text gets the tokenizer's start token and an end token, unless it has them already.
  Example tokenize(const PlainText& plain) {
    std::string text;
    std::string marks;
    for (const Passage& passage : plain.passages) {
      text += passage.text;
      marks.append(passage.text.size(), passage.is_learnt ? 1 : 0);
    }
    if (text.empty()) return {};
    Example example = tokenizer_->encode(text, marks);

    const std::vector<int32_t>& start = files_->tokenizer().prefix();
    if (std::ranges::mismatch(start, example.ids).in1 != start.end()) {
      example.ids.insert(example.ids.begin(), start.begin(), start.end());
      example.labels.insert(example.labels.begin(), start.begin(), start.end());
      if (marks.front() == 0) std::fill_n(example.labels.begin(), start.size(), ignored_label);
    }
    // Text that ends in a passage not to be learnt does not say that the model should stop there.
    if (!plain.passages.back().is_learnt) return example;
    if (!end_id_) end_id_ = blaming_no_row([&] { return files_->end_id(); });
    const auto is_ended = [&] { return !example.ids.empty() && example.labels.back() == end_id_; };
    for (const int32_t id : files_->tokenizer().suffix()) {
      if (!is_ended()) append_token(example, id, true);
    }
    if (!is_ended()) append_token(example, *end_id_, true);
    return example;
  }

  RowEncoding& shared_;
  const DataSpec& spec_;
  const TokenizerFiles* files_ = nullptr;
  const ChatFormat* chat_format_ = nullptr;
  std::optional<tokenizer::Encoder> tokenizer_;
  std::optional<int32_t> end_id_;
};

// Encodes the rows of RowForm::prompts and prompts_or_lessons.
class RowEncoding::Prompter {
 public:
  explicit Prompter(RowEncoding& shared) : shared_(shared), spec_(shared.spec_), lessons_(shared) {}

  std::vector<Example> encode(const Value& given) {
    const Value kept = without_columns(given, spec_.ignored_columns);
    const Value row = shared_.column_templates_.apply(kept);
    if (spec_.text_column.empty() && !spec_.only_asks) refuse_judged_prompt(row);
    const Value* ids = spec_.text_column.empty() ? row.find("input_ids") : nullptr;
    if (ids != nullptr && !ids->is_missing()) {
      Example tokens = read_token_row(row, shared_.vocab_size_, spec_);
      if (takes_lessons() && std::ranges::any_of(tokens.labels, is_target)) return lesson(given);
      std::vector<int32_t> prompt = ids_before_answer(std::move(tokens));
      std::string note = takes_lessons() ? "{}" : note_of(kept, prompt_beside(prompt, kept));
      return example_of(std::move(prompt), std::move(note));
    }
    const auto [prompt, has_answer] = read_prompt(row, spec_, shared_.files().has_chat_template());
    if (takes_lessons() && has_answer) return lesson(given);
    return example_of(ids_of(prompt),
                      takes_lessons() ? "{}" : note_of(kept, prompt_as_value(prompt, row)));
  }

 private:
  bool takes_lessons() const { return spec_.form == RowForm::prompts_or_lessons; }

  std::vector<Example> lesson(const Value& given) {
    return only_with_targets(lessons_.encode(given), spec_.max_length);
  }

  std::vector<Example> example_of(std::vector<int32_t> ids, std::string note) const {
    return alone(
        prompt_example(std::move(ids), std::move(note), spec_.max_length, shared_.positions_));
  }

  std::vector<int32_t> ids_of(const Content& prompt) {
    if (const auto* plain = std::get_if<PlainText>(&prompt)) {
      if (!for_text_) for_text_.emplace(shared_.files(), shared_.vocab_size_);
      return for_text_->encode(plain->text());
    }
    if (!for_chats_) {
      for_chats_.emplace(shared_.files(), shared_.vocab_size_, &shared_.chat_format());
    }
    return for_chats_->encode(std::get<Conversation>(prompt));
  }

  // What reward functions get as the prompt of a row of ids.
  Value prompt_beside(const std::vector<int32_t>& ids, const Value& row) {
    if (const Value* given = find_column(row, {"prompt"})) return *given;
    if (!decoder_ && fs::exists(shared_.folder_ / "tokenizer.json")) {
      blaming_no_row([&] { decoder_.emplace(shared_.files().make_decoder()); });
    }
    return Value::string(decoder_ ? decoder_->decode(ids, tokenizer::Special::keep) : "");
  }

  RowEncoding& shared_;
  const DataSpec& spec_;
  Encoder lessons_;
  std::optional<PromptEncoder> for_text_;
  std::optional<PromptEncoder> for_chats_;
  std::optional<tokenizer::Decoder> decoder_;
};

RowEncoding::RowEncoding(fs::path model_folder, int64_t vocab_size, DataSpec spec,
                         std::vector<int32_t> fixed_stops)
    : folder_(std::move(model_folder)),
      vocab_size_(vocab_size),
      spec_(std::move(spec)),
      fixed_stops_(std::move(fixed_stops)),
      column_templates_(spec_.column_templates, spec_.form) {}

RowEncoding::RowEncoding(const EncodingBasis& basis, DataSpec spec)
    : RowEncoding(basis.folder, basis.vocab_size, std::move(spec), basis.fixed_stops) {
  if (basis.positions > 0) positions_ = basis.positions;
}

EncodeRow RowEncoding::make_encoder(const Reshaper& reshape) {
  return [this, &reshape, encode = make_plain_encoder()](const Value& row) {
    std::vector<Example> examples = encode(reshape(row));
    const auto is_cut = [](const Example& example) { return example.origin.lost_tokens > 0; };
    if (spec_.excess_length == ExcessLength::raise && std::ranges::any_of(examples, is_cut)) {
      refuse(
          "the row is longer than max_length={}; raise that, or give --excess_length_strategy "
          "truncate or drop",
          spec_.max_length);
    }
    return examples;
  };
}

EncodeRow RowEncoding::make_plain_encoder() {
  if (has_judgements(spec_.form)) {
    const auto encoder = std::make_shared<JudgedEncoder>(
        spec_, vocab_size_,
        JudgedEncoder::Sources{std::bind_front(&RowEncoding::files, this),
                               std::bind_front(&RowEncoding::chat_format, this), [this] {
                                 return blaming_no_row([&] { return files().end_id(); });
                               }});
    return [this, encoder](const Value& row) {
      return encoder->encode(column_templates_.apply(without_columns(row, spec_.ignored_columns)));
    };
  }
  if (has_prompts(spec_.form)) {
    return [prompter = std::make_shared<Prompter>(*this)](const Value& row) {
      return prompter->encode(row);
    };
  }
  return [encoder = std::make_shared<Encoder>(*this)](const Value& row) {
    return encoder->encode(row);
  };
}

void RowEncoding::add_to(Digest& key) const {
  key.add(encoding_version).add(vocab_size_).add(spec_.max_length).add(spec_.text_column);
  key.add(spec_.skip_bad_rows).add(std::ssize(spec_.column_templates));
  for (const auto& [column, source] : spec_.column_templates) key.add(column).add(source);
  for (const auto& choice : {spec_.completion_only_loss, spec_.assistant_only_loss}) {
    key.add(choice ? int64_t{*choice} : -1);
  }
  key.add(static_cast<int64_t>(spec_.form)).add(positions_.value_or(0));
  key.add(spec_.only_asks).add(std::ssize(spec_.template_variables));
  for (const auto& [name, text] : spec_.template_variables) key.add(name).add(text);
  key.add(static_cast<int64_t>(spec_.instruction_style)).add(spec_.max_prompt_length.value_or(0));
  key.add(spec_.excess_length == ExcessLength::raise);
  key.add(std::ssize(fixed_stops_));
  for (const int64_t id : fixed_stops_) key.add(id);
  key.add(std::ssize(spec_.ignored_columns));
  for (const std::string& column : spec_.ignored_columns) key.add(column);
  if (const auto chosen = choose_chat_template(spec_.chat_template, folder_)) {
    key.add(chosen->source);
  }
  for (const std::string& name : TokenizerFiles::names()) {
    if (fs::exists(folder_ / name)) key.add(name).add_file(folder_ / name);
  }
}

const TokenizerFiles& RowEncoding::files() {
  const std::scoped_lock lock(loading_);
  if (!files_) {
    files_ = blaming_no_row(
        [&] { return std::make_unique<TokenizerFiles>(folder_, spec_.chat_template); });
  }
  return *files_;
}

const ChatFormat& RowEncoding::chat_format() {
  const std::scoped_lock lock(loading_);
  if (!chat_format_) {
    chat_format_ = blaming_no_row([&] { return files().make_chat_format(fixed_stops_); });
  }
  return *chat_format_;
}

}  // namespace xlaunch
