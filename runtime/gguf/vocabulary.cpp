// A tokenizer.json as one of the kinds of vocabulary that llama.cpp has for such models.

#include <algorithm>
#include <array>

#include "env/base/error.h"
#include "env/base/words.h"
#include "runtime/data/chat/tokenizer_files.h"
#include "runtime/data/examples/encoder.h"
#include "runtime/gguf/architecture.h"
#include "runtime/text/json_edit.h"
#include "runtime/text/tokenizer/added_list.h"

namespace xlaunch::gguf {
namespace {

using json_edit::flag_in;
using json_edit::list_in;
using json_edit::member;
using json_edit::string_in;

// The format's numbers.
constexpr int32_t normal_token = 1;
constexpr int32_t unknown_token = 2;
constexpr int32_t control_token = 3;
constexpr int32_t added_token = 4;
constexpr int32_t unused_token = 5;
constexpr int32_t byte_token = 6;

// llama.cpp hides control tokens, and its server must see these of Gemma 4 to parse an answer.
constexpr std::string_view marks_in_answers =
    R"(<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>)";

// The steps of a pre-tokenizer that cut the text, as one text.
std::string cuts_of(const Value& step) {
  const std::string type = string_in(step, "type");
  if (type == "ByteLevel") {
    const char* space = flag_in(step, "add_prefix_space", true) ? "space " : "";
    return flag_in(step, "use_regex", true) ? fmt::format("{}words", space) : space;
  }
  if (type == "Digits") return flag_in(step, "individual_digits") ? "digits " : "numbers ";
  if (type == "Split") return string_in(member(step, "pattern"), "Regex");
  std::string cuts = type == "Sequence" ? "" : type;
  for (const Value& part : list_in(step, "pretokenizers")) cuts += cuts_of(part);
  return cuts;
}

// llama.cpp has the expressions in its code, and a file names one.
std::string name_of_cuts(const Value& file) {
  const std::string endings = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string blanks = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto by_letters = [&](std::string_view digits) {
    return fmt::format(R"({}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*{})",
                       endings, digits, blanks);
  };
  const auto by_case = [&](std::string_view ending, std::string_view digits) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})",
                       R"([^\r\n\p{L}\p{N}]?)", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                       R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", ending, digits, blanks);
  };
  const bool keeps_words = flag_in(member(file, "model"), "ignore_merges");
  const std::map<std::string, std::string> names{
      {"words", "gpt-2"},
      {"digits words", "smollm"},
      {by_letters(R"(\p{N}{1,3})"), keeps_words ? "llama-bpe" : "dbrx"},
      {by_letters(R"(\p{N})"), "qwen2"},
      {endings + R"(|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" +
           blanks,
       "qwen35"},
      {by_case(endings + "?", R"(\p{N}{1,3})"), "gpt-4o"},
      {by_case("", R"(\p{N})"), "tekken"}};
  const std::string cuts = cuts_of(member(file, "pre_tokenizer"));
  if (names.contains(cuts)) return names.at(cuts);
  refuse(
      "llama.cpp cannot cut text into words as this tokenizer does ({:.80}); export a folder "
      "instead",
      cuts);
}

// tokenizer.json writes a merge as two texts, or as one with a space between them.
std::vector<std::pair<std::string, std::string>> merges_of(const Value& file) {
  std::vector<std::pair<std::string, std::string>> merges;
  for (const Value& merge : list_in(member(file, "model"), "merges")) {
    if (merge.is(Value::Type::list)) {
      merges.emplace_back(merge.as_list().at(0).as_string(), merge.as_list().at(1).as_string());
    } else {
      const size_t space = merge.as_string().find(' ');
      merges.emplace_back(merge.as_string().substr(0, space), merge.as_string().substr(space + 1));
    }
  }
  return merges;
}

void describe_merges(const Value& file, std::string_view kind, std::string_view cuts,
                     Header& header) {
  header.add_text("tokenizer.ggml.model", kind);
  header.add_text("tokenizer.ggml.pre", cuts);
  std::vector<std::string> merges;
  for (const auto& [left, right] : merges_of(file)) {
    merges.push_back(fmt::format("{} {}", left, right));
  }
  header.add_list("tokenizer.ggml.merges", merges);
}

bool adds_space(const tokenizer::Tokenizer& tokenizer) {
  return tokenizer.spelling(
             tokenizer::Encoder(tokenizer).encode("a", std::string(1, 0)).ids.at(0)) != "a";
}

// SentencePiece makes the token with the highest score first, so the first merge that makes a token
// gives its score.
void describe_sentence_piece(const TokenizerFiles& files, int64_t size, Header& header) {
  const tokenizer::Tokenizer& tokenizer = files.tokenizer();
  const auto merges = merges_of(files.served().tokenizer);
  std::vector<float> scores(size, -static_cast<float>(merges.size()));
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const auto id = tokenizer.find(merges[rank].first + merges[rank].second);
    if (id && *id < size) scores[*id] = std::max(scores[*id], -static_cast<float>(rank));
  }
  header.add_text("tokenizer.ggml.model", "llama");
  header.add_text("tokenizer.ggml.pre", "default");
  header.add_list("tokenizer.ggml.scores", scores);
  header.add_truth("tokenizer.ggml.add_space_prefix", adds_space(tokenizer));
}

void describe_tokens(const TokenizerFiles& files, int64_t size, bool has_bytes, Header& header) {
  const tokenizer::Tokenizer& tokenizer = files.tokenizer();
  const std::string unknown = string_in(member(files.served().tokenizer, "model"), "unk_token");
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  for (int32_t id = 0; id < size; ++id) {
    const std::string_view text = id < tokenizer.size() ? tokenizer.spelling(id) : "";
    const bool is_byte = has_bytes && text.size() == 6 && text.starts_with("<0x");
    tokens.push_back(text.empty() ? fmt::format("[PAD{}]", id) : std::string(text));
    types.push_back(text.empty()                        ? unused_token
                    : has_bytes && text == unknown      ? unknown_token
                    : is_listed(text, marks_in_answers) ? added_token
                    : tokenizer.is_special(id)          ? control_token
                    : is_byte                           ? byte_token
                    : tokenizer.is_added(text)          ? added_token
                                                        : normal_token);
  }
  header.add_list("tokenizer.ggml.tokens", tokens);
  header.add_list("tokenizer.ggml.token_type", types);
}

void describe_special_tokens(const TokenizerFiles& files, std::vector<int32_t> stops, int64_t size,
                             Header& header) {
  const tokenizer::Tokenizer& tokenizer = files.tokenizer();
  const auto add = [&](std::string_view role, std::optional<int32_t> id) {
    if (id && *id < size) header.add_count(fmt::format("tokenizer.ggml.{}_token_id", role), *id);
  };
  const auto named = [&](const char* role) {
    const Value& token = member(files.served().config, role);
    return token.is_missing() ? std::nullopt : tokenizer.find(tokenizer::content_of(token));
  };
  const std::vector<int32_t>& prefix = tokenizer.prefix();
  const std::vector<int32_t>& suffix = tokenizer.suffix();
  if (prefix.size() > 1 || (!suffix.empty() && suffix != std::vector{files.end_id()})) {
    refuse(
        "llama.cpp puts at most a start and an end token around a text; export a folder instead");
  }
  add("bos", prefix.empty() ? named("bos_token") : prefix.front());
  add("eos", files.end_id());
  add("unknown", named("unk_token"));
  add("padding", named("pad_token"));
  header.add_truth("tokenizer.ggml.add_bos_token", !prefix.empty());
  header.add_truth("tokenizer.ggml.add_eos_token", !suffix.empty());

  // The ends of turns come first, since a chat must stop at those.
  const std::vector<int32_t> ends = turn_ends(files);
  std::erase(stops, files.end_id());
  std::ranges::stable_partition(stops,
                                [&](int32_t id) { return std::ranges::count(ends, id) > 0; });
  constexpr std::array roles{"eot", "eom"};
  for (size_t i = 0; i < stops.size(); ++i) {
    if (i < roles.size()) {
      add(roles.at(i), stops[i]);
    } else {
      notice("GGUF names three stop tokens at most, so {} is not among them",
             tokenizer.spelling(stops[i]));
    }
  }
}

}  // namespace

void describe_tokenizer(const ModelFiles& model, const std::vector<int32_t>& stops,
                        Header& header) {
  const TokenizerFiles files(model.folder, "");
  const Value& file = files.served().tokenizer;
  const int64_t size = model.config.vocab_size;
  const bool has_bytes = flag_in(member(file, "model"), "byte_fallback");
  if (!has_bytes) {
    describe_merges(file, "gpt2", name_of_cuts(file), header);
  } else if (architecture_of(model.config).name == "gemma4" && !adds_space(files.tokenizer())) {
    describe_merges(file, "gemma4", "gemma4", header);
  } else {
    describe_sentence_piece(files, size, header);
  }
  describe_tokens(files, size, has_bytes, header);
  describe_special_tokens(files, stops, size, header);
  if (files.has_chat_template()) {
    header.add_text("tokenizer.chat_template", files.usual_template().source);
  }
  if (const std::string& source = files.tool_template().source; !source.empty()) {
    header.add_text("tokenizer.chat_template.tool_use", source);
    header.add_list("tokenizer.chat_templates", std::vector<std::string>{"tool_use"});
  }
}

}  // namespace xlaunch::gguf
