#include "runtime/data/content.h"

#include <algorithm>

#include "env/error.h"
#include "env/text.h"
#include "runtime/data/columns.h"
#include "runtime/data/messages.h"

namespace xlaunch {
namespace {

using Type = Value::Type;

std::string optional_text(const Value& row, std::initializer_list<std::string_view> names) {
  const Value* cell = find_column(row, names);
  return cell != nullptr ? text_of_cell(*cell, *names.begin()) : "";
}

// A conversation with what the row's other columns add: a system message, tools and so on.
Conversation begin_conversation(const Value& row) {
  Conversation chat;
  if (std::string system = optional_text(row, {"system"}); !system.empty()) {
    chat.messages.push_back(make_message("system", std::move(system)));
  }
  for (const char* name : {"tools", "documents"}) {
    const Value* cell = find_column(row, {name});
    const Value list = cell != nullptr ? list_of_cell(*cell, name) : Value();
    if (cell != nullptr && !list.as_list().empty()) {
      chat.variables.emplace_back(Value::string(name), list);
    }
  }
  if (const Value* more = find_column(row, {"chat_template_kwargs"})) {
    if (!more->is(Type::dict)) {
      refuse("chat_template_kwargs is {}; it must be an object", describe_type(*more));
    }
    std::ranges::copy(more->as_dict(), std::back_inserter(chat.variables));
  }
  return chat;
}

// Either switch decides for a whole conversation; the one named for it wins.
Conversation with_turns_learnt(Conversation chat, const DataSpec& spec) {
  if (spec.assistant_only_loss.value_or(spec.completion_only_loss.value_or(true))) {
    chat.learnt_from = 0;
  }
  return chat;
}

Conversation with_completion_learnt(Conversation chat, size_t prompt_messages,
                                    const DataSpec& spec) {
  if (!spec.completion_only_loss.value_or(true)) return with_turns_learnt(std::move(chat), spec);
  chat.learnt_from = prompt_messages;
  return chat;
}

PlainText plain_completion(const std::string& prompt, const std::string& completion,
                           const DataSpec& spec) {
  const bool only = spec.completion_only_loss.value_or(true) || spec.assistant_only_loss == true;
  return {prompt + completion, only ? prompt.size() : 0};
}

Content read_messages(const Value& row, const Value& messages, const DataSpec& spec) {
  Conversation chat = begin_conversation(row);
  const size_t from_column = chat.messages.size();
  append_messages(chat.messages, messages, "messages");
  if (from_column == 1 && chat.messages.size() > 1 &&
      chat.messages[1].find("role")->as_string() == "system") {
    chat.messages.erase(chat.messages.begin());
  }
  return with_turns_learnt(std::move(chat), spec);
}

Content read_completion(const Value& row, const Value& prompt, const Value& completion,
                        const DataSpec& spec) {
  if (!prompt.is(Type::list) && !completion.is(Type::list)) {
    return plain_completion(text_of_cell(prompt, "prompt"), text_of_cell(completion, "completion"),
                            spec);
  }
  Conversation chat = begin_conversation(row);
  const auto append = [&](const Value& cell, const char* name, const char* role) {
    if (cell.is(Type::list)) return append_messages(chat.messages, cell, name);
    chat.messages.push_back(make_message(role, text_of_cell(cell, name)));
  };
  append(prompt, "prompt", "user");
  const size_t prompt_messages = chat.messages.size();
  append(completion, "completion", "assistant");
  return with_completion_learnt(std::move(chat), prompt_messages, spec);
}

// One question and its answer, after any earlier pairs in `history`.
Content read_exchange(const Value& row, std::string question, std::string answer,
                      const DataSpec& spec) {
  Conversation chat = begin_conversation(row);
  const Value* history = find_column(row, {"history"});
  const Value pairs = history != nullptr ? list_of_cell(*history, "history") : Value::list({});
  for (const Value& pair : pairs.as_list()) {
    if (!pair.is(Type::list) || pair.as_list().size() != 2) {
      refuse("history holds {}; it must be a list of [question, answer] pairs",
             describe_type(pair));
    }
    chat.messages.push_back(make_message("user", text_of_cell(pair.as_list()[0], "history")));
    chat.messages.push_back(make_message("assistant", text_of_cell(pair.as_list()[1], "history")));
  }
  chat.messages.push_back(make_message("user", std::move(question)));
  chat.messages.push_back(make_message("assistant", std::move(answer)));
  return with_completion_learnt(std::move(chat), 0, spec);
}

// The prompt that Stanford's Alpaca was trained with, and that people query such models with.
std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n",
      input.empty() ? "" : ", paired with an input that provides further context", instruction,
      input.empty() ? "" : fmt::format("### Input:\n{}\n\n", input));
}

Content read_alpaca(const Value& row, const std::string& instruction, const std::string& output,
                    const DataSpec& spec, bool has_chat_template) {
  std::string input = optional_text(row, {"input", "context"});
  if (trim(input).empty()) input.clear();
  Content content =
      read_exchange(row, input.empty() ? instruction : instruction + "\n\n" + input, output, spec);
  // A system message or a history needs a chat template; asking for one beats dropping them.
  if (has_chat_template || std::get<Conversation>(content).messages.size() > 2) return content;
  return plain_completion(alpaca_prompt(instruction, input), output, spec);
}

Content read_text_column(const Value& row, std::string_view name, const DataSpec& spec) {
  const Value* text = find_column(row, {name});
  if (text == nullptr && !spec.text_column.empty()) {
    refuse("the row has {} but not {:?}; check dataset_text_field", describe_columns(row), name);
  }
  if (text == nullptr) {
    refuse(
        "the row has {}; give it messages, conversations, prompt and completion, instruction and "
        "output, text or input_ids, or set dataset_text_field or column_templates",
        describe_columns(row));
  }
  if (spec.completion_only_loss == true || spec.assistant_only_loss == true) {
    refuse("{}_only_loss is set, but the row is plain text; unset it, or split the text",
           spec.completion_only_loss == true ? "completion" : "assistant");
  }
  return PlainText{text_of_cell(*text, name)};
}

}  // namespace

Content read_content(const Value& row, const DataSpec& spec, bool has_chat_template) {
  if (!spec.text_column.empty()) return read_text_column(row, spec.text_column, spec);
  if (const Value* messages = find_column(row, {"messages", "conversations", "conversation"})) {
    return read_messages(row, *messages, spec);
  }
  const Value* prompt = find_column(row, {"prompt"});
  if (const Value* completion = prompt ? find_column(row, {"completion", "response"}) : nullptr) {
    return read_completion(row, *prompt, *completion, spec);
  }
  const Value* instruction = find_column(row, {"instruction"});
  if (const Value* output = instruction ? find_column(row, {"output", "response"}) : nullptr) {
    return read_alpaca(row, text_of_cell(*instruction, "instruction"),
                       text_of_cell(*output, "output"), spec, has_chat_template);
  }
  const Value* user = find_column(row, {"user"});
  if (const Value* assistant = user ? find_column(row, {"assistant"}) : nullptr) {
    return read_exchange(row, text_of_cell(*user, "user"), text_of_cell(*assistant, "assistant"),
                         spec);
  }
  return read_text_column(row, "text", spec);
}

}  // namespace xlaunch
