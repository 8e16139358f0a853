#include "runtime/data/turn_ends.h"

#include <fmt/format.h>

#include <algorithm>

#include "env/error.h"
#include "env/text.h"
#include "runtime/data/json_value.h"
#include "runtime/data/tokenizer/encoder.h"

namespace xlaunch {
namespace {

// The last thing that the assistant says in each of the chats that are tried.
constexpr std::string_view last_words = "7f3a9c";

// The added tokens that follow those words, if the template takes the chat and writes them.
std::vector<int32_t> tokens_after(const TokenizerFiles& files, const std::string& assistant) {
  const tokenizer::Tokenizer& tokenizer = files.tokenizer();
  // Some templates demand a system message, and others forbid one.
  for (const char* system : {"", R"({"role": "system", "content": "Be brief."},)"}) {
    const std::string messages =
        fmt::format(R"([{} {{"role": "user", "content": "Hello?"}}, {}])", system, assistant);
    std::string text;
    try {
      text = files.make_chat_format().render({parse_json_value(messages, "").as_list()}).text;
    } catch (const Refusal&) {
      continue;
    }
    text.erase(0, text.rfind(last_words));
    const std::string marks(text.size(), 0);
    std::vector<int32_t> ids = tokenizer::Encoder(tokenizer).encode(text, marks).ids;
    std::erase_if(ids, [&](int32_t id) {
      return !tokenizer.is_added(tokenizer.spelling(id)) || trim(tokenizer.decode(id)).empty();
    });
    return ids;
  }
  return {};
}

}  // namespace

std::vector<int32_t> turn_ends(const TokenizerFiles& files) {
  if (!files.has_chat_template()) return {};
  const std::vector<int32_t> after_answer =
      tokens_after(files, fmt::format(R"({{"role": "assistant", "content": "{}"}})", last_words));
  if (after_answer.empty()) return {};
  // Added tokens that are not special, such as </answer>, may be part of the turn.
  const auto special = std::ranges::find_if(
      after_answer, [&](int32_t id) { return files.tokenizer().is_special(id); });
  std::vector<int32_t> ends{special != after_answer.end() ? *special : after_answer.back()};

  const std::vector<int32_t> after_call =
      tokens_after(files, fmt::format(R"({{"role": "assistant", "content": "", "tool_calls": [{{
          "id": "a1b2c3d4e", "type": "function",
          "function": {{"name": "find", "arguments": {{"key": "{}"}}}}}}]}})",
                                      last_words));
  if (!after_call.empty() && std::ranges::count(after_call, ends.front()) == 0) {
    ends.push_back(after_call.back());
  }
  return ends;
}

}  // namespace xlaunch
