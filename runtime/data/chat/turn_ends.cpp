#include "runtime/data/chat/turn_ends.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/examples/encoder.h"

namespace xlaunch {
namespace {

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
