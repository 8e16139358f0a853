#include "runtime/data/chat/tokenizer_files.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "runtime/data/examples/encoder.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/json_edit.h"
#include "runtime/text/tokenizer/added_list.h"

namespace xlaunch {
namespace {

using namespace json_edit;
using Type = Value::Type;

tokenizer::Served load_tokenizer(const fs::path& folder) {
  if (!fs::exists(folder / "tokenizer.json")) {
    refuse(
        "{}: has no tokenizer.json, which rows of text need; fetch it, write one with "
        "transformers' save_pretrained, or give rows of input_ids",
        folder.string());
  }
  return tokenizer::Served(folder);
}

std::vector<int32_t> added_tokens_in(const tokenizer::Tokenizer& tokenizer,
                                     const std::string& text) {
  std::vector<int32_t> ids =
      tokenizer::Encoder(tokenizer).encode(text, std::string(text.size(), 0)).ids;
  std::erase_if(ids, [&](int32_t id) {
    return !tokenizer.is_added(tokenizer.spelling(id)) || trim(tokenizer.decode(id)).empty();
  });
  return ids;
}

// Rows that are no conversations can be trained on under a template that is not understood.
std::unique_ptr<ChatFormat> format_if_any(const TokenizerFiles& files) {
  try {
    return files.make_chat_format();
  } catch (const Refusal&) {
    return nullptr;
  }
}

}  // namespace

std::vector<std::string> TokenizerFiles::names() {
  return {"tokenizer.json",    "tokenizer_config.json", "special_tokens_map.json",
          chat_template_file,  "config.json",           "generation_config.json",
          "added_tokens.json", tool_template_file};
}

TokenizerFiles::TokenizerFiles(const fs::path& folder, const std::string& chat_template)
    : folder_(folder),
      served_(load_tokenizer(folder)),
      tokenizer_(tokenizer::Tokenizer::load(served_.tokenizer, folder / "tokenizer.json")) {
  const Value& config = served_.config;
  read_special_tokens(config);
  read_token_ids(read_or_empty(folder / "config.json"));
  read_token_ids(read_or_empty(folder / "generation_config.json"));
  if (special_tokens_.contains("eos_token")) end_tokens_.push_back(special_tokens_["eos_token"]);
  if (auto chosen = choose_chat_template(chat_template, folder)) {
    usual_template_ = std::move(*chosen);
  } else {
    usual_template_ = read_chat_template(chat_template_file, "default", config);
    tool_template_ = read_chat_template(tool_template_file, "tool_use", config);
  }
}

void TokenizerFiles::read_special_tokens(const Value& config) {
  for (const char* role : tokenizer::token_roles) {
    const std::string token = tokenizer::content_of(member(config, role));
    if (!token.empty()) special_tokens_.emplace(role, token);
  }
}

// The tokens at which the model stops. The first stands in if the tokenizer's files name none.
void TokenizerFiles::read_token_ids(const Value& config) {
  const Value& entry = text_setting(config, "eos_token_id");
  for (const Value& id : entry.is(Type::list) ? entry.as_list() : Value::List{entry}) {
    if (!id.is(Type::integer)) continue;
    const std::string token(tokenizer_.spelling(static_cast<int32_t>(id.as_integer())));
    if (token.empty()) continue;
    special_tokens_.emplace("eos_token", token);
    end_tokens_.push_back(token);
  }
}

// As in transformers, files replace all of the templates in tokenizer_config.json.
ChatTemplateChoice TokenizerFiles::read_chat_template(const char* file, std::string_view name,
                                                      const Value& config) const {
  if (fs::exists(folder_ / file)) {
    return {read_text(folder_ / file, jinja::source_limit_bytes), folder_ / file};
  }
  ChatTemplateChoice choice{.name =
                                (folder_ / "tokenizer_config.json").string() + " (chat_template)"};
  if (fs::exists(folder_ / chat_template_file)) return choice;
  if (name == "default") choice.source = string_in(config, "chat_template");
  for (const Value& named : list_in(config, "chat_template")) {
    if (string_in(named, "name") == name) choice.source = string_in(named, "template");
  }
  return choice;
}

tokenizer::Decoder TokenizerFiles::make_decoder() const {
  try {
    return {tokenizer_, served_};
  } catch (const Refusal& cause) {
    refuse("{}: {}", (folder_ / "tokenizer.json").string(), cause.what());
  }
}

void TokenizerFiles::require_in_vocabulary(const std::vector<int32_t>& ids,
                                           int64_t vocab_size) const {
  const auto largest = std::ranges::max_element(ids);
  if (largest == ids.end() || *largest < vocab_size) return;
  refuse(
      "the token {:?} has id {}, outside the model's vocabulary of {}; use the tokenizer that "
      "belongs to the model",
      tokenizer_.spelling(*largest), *largest, vocab_size);
}

int32_t TokenizerFiles::end_id() const {
  const auto token = special_tokens_.find("eos_token");
  const auto id = token != special_tokens_.end() ? tokenizer_.find(token->second) : std::nullopt;
  if (!id) {
    refuse("{}: names no end token that its tokenizer has; set eos_token in tokenizer_config.json",
           folder_.string());
  }
  return *id;
}

std::unique_ptr<ChatFormat> TokenizerFiles::make_chat_format(
    const std::vector<int32_t>& fixed_stops) const {
  if (!has_chat_template()) {
    refuse("{}: has no chat template, which conversations need; name one with --chat_template",
           folder_.string());
  }
  const auto parse = [&](const ChatTemplateChoice& choice) {
    return ChatTemplate(choice.source, choice.name, special_tokens_);
  };
  std::vector<std::string> stops;
  for (const int32_t id : fixed_stops) {
    if (!tokenizer_.spelling(id).empty()) stops.emplace_back(tokenizer_.spelling(id));
  }
  return std::make_unique<ChatFormat>(
      parse(usual_template_),
      tool_template_.source.empty() ? std::nullopt : std::optional(parse(tool_template_)),
      end_tokens_, std::move(stops));
}

std::vector<int32_t> turn_ends(const TokenizerFiles& files) {
  const std::unique_ptr<ChatFormat> format = format_if_any(files);
  if (!format) return {};
  const std::vector<int32_t> after_answer =
      added_tokens_in(files.tokenizer(), format->usual_template().ending());
  if (after_answer.empty()) return {};
  // Added tokens that are not special, such as </answer>, may be part of the turn.
  const auto special = std::ranges::find_if(
      after_answer, [&](int32_t id) { return files.tokenizer().is_special(id); });
  std::vector<int32_t> ends{special != after_answer.end() ? *special : after_answer.back()};

  const std::vector<int32_t> after_call =
      added_tokens_in(files.tokenizer(), format->template_for_tools().call_ending());
  if (!after_call.empty() && std::ranges::count(after_call, ends.front()) == 0) {
    ends.push_back(after_call.back());
  }
  return ends;
}

}  // namespace xlaunch
