#include "runtime/data/chat/content.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/chat/columns.h"
#include "runtime/data/chat/other_columns.h"
#include "runtime/job/settings/setting.h"
#include "runtime/text/json_value.h"

namespace xlaunch {
namespace {

using Type = Value::Type;

// The prompt that Stanford's Alpaca was trained with, and that people query such models with.
std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n",
      input.empty() ? "" : ", paired with an input that provides further context", instruction,
      input.empty() ? "" : fmt::format("### Input:\n{}\n\n", input));
}

class RowReader {
 public:
  RowReader(const Value& row, const DataSpec& spec, bool has_chat_template)
      : columns_(row), spec_(spec), has_chat_template_(has_chat_template) {}

  const Columns& columns() const { return columns_; }

  Content read() {
    if (const Value* messages = columns_.take({"messages", "conversations", "conversation"})) {
      return read_messages(*messages);
    }
    if (take_pair({"prompt"}, {"completion", "response"})) return read_completion();
    if (take_pair({"instruction"}, {"output", "response"})) return read_alpaca();
    if (take_pair({"user"}, {"assistant"}) || take_pair({"query"}, {"response"})) {
      return read_exchange(text_of(*question_));
    }
    if (const Value* segments = columns_.take({"segments"}); segments && segments->is(Type::list)) {
      if (!find_column(columns_.row(), {"text"})) return read_segments(*segments);
    }
    return read_document("text");
  }

  PromptOfRow read_prompt() {
    const Value& row = columns_.row();
    const Value* messages = find_column(row, {"messages", "conversations", "conversation"});
    const Value* prompt = find_column(row, {"prompt"});
    if (messages != nullptr && (prompt == nullptr || !holds_messages(*prompt))) {
      return without_last_answer(read());
    }
    const Value* answer = find_column(row, {"completion", "response"});
    if (prompt != nullptr) {
      const bool is_chat = answer != nullptr && answer->is(Type::list);
      return {read_question(*columns_.take({"prompt"}), is_chat), answer != nullptr};
    }
    if (take_question({"instruction"})) {
      return {without_last_answer(read_alpaca()).content,
              find_column(row, {"output", "response"}) != nullptr};
    }
    const bool is_answered = find_column(row, {"assistant", "response"}) != nullptr;
    const bool has_text = find_column(row, {"text", "segments"}) != nullptr;
    if ((is_answered || !has_text) && take_question({"user", "query"})) {
      return {without_last_answer(read_exchange(text_of(*question_))).content, is_answered};
    }
    if (has_text) return without_last_answer(read());
    if (take_question({"question", "problem"})) {
      return {read_question(*question_, has_chat_template_)};
    }
    refuse(
        "the row has {}; give it prompt, messages, conversations, instruction, question, text or "
        "input_ids, or set dataset_text_field or column_templates",
        describe_columns(row));
  }

  PlainText read_document(std::string_view name) {
    const Value* text = columns_.take({name});
    const std::string found = text == nullptr ? describe_columns(columns_.row()) : "";
    if (text == nullptr && !spec_.text_column.empty()) {
      refuse("the row has {} but not {:?}; check dataset_text_field", found, name);
    }
    if (text == nullptr) {
      const bool only_asks = find_column(columns_.row(), {"prompt"}) != nullptr;
      refuse(
          "the row has {}; give it messages, conversations, prompt and completion, instruction and "
          "output, text or input_ids, or set dataset_text_field or column_templates{}",
          found, only_asks ? "; prompts alone are for --objective grpo or distill" : "");
    }
    if (spec_.completion_only_loss == true || spec_.assistant_only_loss == true) {
      refuse("{}_only_loss is set, but the row is plain text; unset it, or split the text",
             spec_.completion_only_loss == true ? "completion" : "assistant");
    }
    return {{{text_of_cell(*text, name)}}, true};
  }

 private:
  using Names = std::initializer_list<std::string_view>;

  bool take_pair(Names question, Names answer) {
    if (!find_column(columns_.row(), question) || !find_column(columns_.row(), answer)) {
      return false;
    }
    question_ = columns_.take(question);
    answer_ = columns_.take(answer);
    return true;
  }

  // As take_pair, with an empty answer.
  bool take_question(Names question) {
    question_ = columns_.take(question);
    return question_ != nullptr;
  }

  std::string answer_text() const { return answer_ != nullptr ? text_of(*answer_) : ""; }

  Content read_question(const Value& cell, bool is_chat) {
    if (!is_chat && !holds_messages(cell)) return PlainText{{{text_of(cell)}}};
    Conversation chat;
    append(chat, "user", cell);
    complete(chat);
    return chat;
  }

  static PromptOfRow without_last_answer(Content content) {
    if (auto* plain = std::get_if<PlainText>(&content)) {
      if (plain->passages.size() > 1 && plain->passages.back().is_learnt) {
        plain->passages.pop_back();
      }
      return {std::move(content), true};
    }
    std::vector<Message>& messages = std::get<Conversation>(content).messages;
    const bool has_answer = !messages.empty() && messages.back().is_assistant();
    if (has_answer) messages.pop_back();
    return {std::move(content), has_answer};
  }

  std::string text_of(const Value& cell) const {
    return text_of_cell(cell, columns_.name_of(cell));
  }

  // Of the first of these columns that is not blank.
  std::string optional_text(Names names) {
    while (const Value* cell = columns_.take(names)) {
      if (!is_empty_cell(*cell)) return text_of(*cell);
    }
    return "";
  }

  void append(Conversation& chat, const char* role, const Value& cell) const {
    const std::string& name = columns_.name_of(cell);
    if (holds_messages(cell)) return append_messages(chat.messages, cell, name);
    chat.messages.push_back({.role = role, .content = text_of(cell), .place = name});
  }

  // Adds what the row's other columns say: a system message, tools and so on.
  void complete(Conversation& chat) {
    // A row with a system message of its own leaves the column untaken, to be refused if it
    // differs.
    if (chat.messages.empty() || chat.messages.front().role != "system") {
      if (std::string system = optional_text({"system", "system_prompt"}); !system.empty()) {
        chat.messages.insert(chat.messages.begin(),
                             {.role = "system", .content = std::move(system), .place = "system"});
        if (chat.learnt_from) ++*chat.learnt_from;
      }
    }
    const auto add_list = [&](const char* name, const Value& list) {
      if (!list.as_list().empty()) chat.variables.emplace_back(Value::string(name), list);
    };
    if (const Value* tools = columns_.take({"tools", "functions"})) {
      add_list("tools", read_tools(*tools, columns_.name_of(*tools)));
    }
    if (const Value* documents = columns_.take({"documents"})) {
      add_list("documents", list_of_cell(*documents, "documents"));
    }
    if (const Value* cell = columns_.take({"chat_template_kwargs"})) {
      const Value more = cell->is(Type::string)
                             ? parse_json_value(cell->as_string(), "chat_template_kwargs")
                             : *cell;
      if (!more.is(Type::dict)) {
        refuse("chat_template_kwargs is {}; it must be an object", describe_type(more));
      }
      // Parquet gives every row the keys of all rows.
      std::ranges::copy_if(more.as_dict(), std::back_inserter(chat.variables),
                           [](const auto& entry) { return !entry.second.is_missing(); });
    }
    add_template_variables(chat, spec_);
  }

  // Either switch decides for a whole conversation; the one named for it wins.
  std::optional<size_t> first_learnt_turn() const {
    const bool only = spec_.assistant_only_loss.value_or(spec_.completion_only_loss.value_or(true));
    return only ? std::optional<size_t>(0) : std::nullopt;
  }

  std::optional<size_t> first_learnt_after(size_t prompt_messages) const {
    return spec_.completion_only_loss.value_or(true) ? prompt_messages : first_learnt_turn();
  }

  PlainText plain_completion(std::string prompt) const {
    const bool only =
        spec_.completion_only_loss.value_or(true) || spec_.assistant_only_loss == true;
    return {{{std::move(prompt), !only}, {answer_text()}}};
  }

  Conversation read_messages(const Value& messages) {
    Conversation chat{.learnt_from = first_learnt_turn()};
    append_messages(chat.messages, messages, columns_.name_of(messages));
    complete(chat);
    return chat;
  }

  Content read_completion() {
    if (!holds_messages(*question_) && !answer_->is(Type::list)) {
      return plain_completion(text_of(*question_));
    }
    Conversation chat;
    append(chat, "user", *question_);
    chat.learnt_from = first_learnt_after(chat.messages.size());
    append(chat, "assistant", *answer_);
    complete(chat);
    return chat;
  }

  // One question and its answer, after any earlier pairs in `history`.
  Conversation read_exchange(std::string question) {
    Conversation chat{.learnt_from = first_learnt_after(0)};
    const auto say = [&](const char* role, std::string text, std::string place) {
      chat.messages.push_back(
          {.role = role, .content = std::move(text), .place = std::move(place)});
    };
    const Value* history = columns_.take({"history"});
    const Value pairs = history != nullptr ? list_of_cell(*history, "history") : Value::list({});
    for (const Value& pair : pairs.as_list()) {
      if (!pair.is(Type::list) || pair.as_list().size() != 2) {
        refuse("history holds {}; it must be a list of [question, answer] pairs",
               describe_type(pair));
      }
      say("user", text_of_cell(pair.as_list()[0], "history"), "history");
      say("assistant", text_of_cell(pair.as_list()[1], "history"), "history");
    }
    say("user", std::move(question), columns_.name_of(*question_));
    say("assistant", answer_text(), answer_ != nullptr ? columns_.name_of(*answer_) : "");
    complete(chat);
    return chat;
  }

  Content read_alpaca() {
    const std::string instruction = text_of(*question_);
    const std::string input = optional_text({"input", "context"});
    const InstructionStyle style = spec_.instruction_style;
    const char* gap = style == InstructionStyle::lines ? "\n" : "\n\n";
    Conversation chat = read_exchange(input.empty() ? instruction : instruction + gap + input);
    // A system message, a history or tools need a chat template.
    const bool is_chat = has_chat_template_ && style != InstructionStyle::alpaca;
    if (is_chat || chat.messages.size() > 2 || !chat.variables.empty()) return chat;
    return plain_completion(alpaca_prompt(instruction, input));
  }

  // axolotl's form for text without a template.
  static PlainText read_segments(const Value& segments) {
    PlainText plain;
    for (const Value& segment : segments.as_list()) {
      const Value* text = segment.find("text");
      const Value* label = segment.find("label");
      const auto is_learnt = label != nullptr ? truth_of(*label) : std::nullopt;
      if (text == nullptr || !is_learnt) {
        refuse("segments[{}] needs text, and true or false as its label", plain.passages.size());
      }
      plain.passages.push_back({text_of_cell(*text, "a segment's text"), *is_learnt});
    }
    return plain;
  }

  Columns columns_;
  const DataSpec& spec_;
  bool has_chat_template_;
  const Value* question_ = nullptr;
  const Value* answer_ = nullptr;
};

}  // namespace

std::string PlainText::text() const {
  std::string all;
  for (const Passage& passage : passages) all += passage.text;
  return all;
}

// A recipe's values arrive as text, so the spelling decides their type.
void add_template_variables(Conversation& chat, const DataSpec& spec) {
  for (const auto& [name, text] : spec.template_variables) {
    if (chat.variable(name) != nullptr) continue;
    const std::string word = to_lower(text);
    const bool is_truth = word == "true" || word == "false";
    const std::optional<int64_t> number = parse_integer(text);
    chat.variables.emplace_back(Value::string(name), is_truth ? Value::boolean(word == "true")
                                                     : number ? Value::integer(*number)
                                                              : Value::string(text));
  }
}

PromptOfRow read_prompt(const Value& row, const DataSpec& spec, bool has_chat_template) {
  RowReader reader(row, spec, has_chat_template);
  if (!spec.text_column.empty()) return {reader.read_document(spec.text_column), true};
  PromptOfRow prompt = reader.read_prompt();
  refuse_unused_context(reader.columns(), prompt.content);
  const bool goes_to_rewards = spec.form == RowForm::prompts && !spec.only_asks;
  const bool is_lesson = spec.form == RowForm::prompts_or_lessons && prompt.has_answer;
  if (!goes_to_rewards && !is_lesson) refuse_unused_question(reader.columns(), prompt.content);
  return prompt;
}

Content read_content(const Value& row, const DataSpec& spec, bool has_chat_template) {
  RowReader reader(row, spec, has_chat_template);
  if (!spec.text_column.empty()) return reader.read_document(spec.text_column);
  refuse_preferences(row);
  Content content = reader.read();
  refuse_unused_content(reader.columns(), content);
  return content;
}

}  // namespace xlaunch
