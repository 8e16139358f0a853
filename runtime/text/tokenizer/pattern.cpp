#include "runtime/text/tokenizer/pattern.h"

#include <oniguruma.h>

#include <array>
#include <memory>

#include "env/base/error.h"
#include "runtime/text/tokenizer/word_patterns.h"

namespace xlaunch::tokenizer {
namespace {

// Bounds the backtracking in one search.
constexpr unsigned long retry_limit = 200'000'000;

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

std::string describe_error(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const int length = onig_error_code_to_str(message.data(), code, details);
  return {message.begin(), message.begin() + length};
}

std::shared_ptr<OnigRegexType> compile(std::string_view source) {
  [[maybe_unused]] static const int initialized = [] {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_set_retry_limit_in_search(retry_limit);
    return onig_initialize(&encoding, 1);
  }();
  OnigRegex regex = nullptr;
  OnigErrorInfo details{};
  const int code = onig_new(&regex, bytes_of(source), bytes_of(source) + source.size(),
                            ONIG_OPTION_NONE, ONIG_ENCODING_UTF8, ONIG_SYNTAX_DEFAULT, &details);
  if (code != ONIG_NORMAL) {
    refuse("the pattern {:?} is not valid ({}); download the file again", source,
           describe_error(code, &details));
  }
  return {regex, onig_free};
}

std::optional<Match> search(OnigRegex regex, std::string_view text, size_t from) {
  thread_local const std::shared_ptr<OnigRegion> region(
      onig_region_new(), [](OnigRegion* old) { onig_region_free(old, 1); });
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();
  const int code =
      onig_search(regex, begin, end, begin + from, end, region.get(), ONIG_OPTION_NONE);
  if (code == ONIG_MISMATCH) return std::nullopt;
  if (code < 0) {
    refuse("the tokenizer's pattern gives up on this text ({}); shorten the row",
           describe_error(code, nullptr));
  }
  if (region->beg[0] < static_cast<int64_t>(from) || region->beg[0] > region->end[0]) {
    refuse("the tokenizer's pattern has \\K in a look-around; download the file again");
  }
  return Match{static_cast<size_t>(region->beg[0]), static_cast<size_t>(region->end[0])};
}

}  // namespace

Pattern regex_pattern(const std::string& regex) {
  if (auto scanner = find_word_scanner(regex)) return *scanner;
  return [compiled = compile(regex)](std::string_view text, size_t from) {
    return search(compiled.get(), text, from);
  };
}

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text, size_t from) {
    const size_t at = text.find(literal, from);
    return at == text.npos ? std::nullopt : std::optional<Match>({at, at + literal.size()});
  };
}

Pattern character_pattern(bool (*test)(char32_t)) {
  return [test](std::string_view text, size_t from) -> std::optional<Match> {
    const size_t at = unicode::skip(text, from, [&](char32_t code) { return !test(code); });
    if (at == text.size()) return std::nullopt;
    return Match{at, at + unicode::at(text, at).bytes};
  };
}

Pattern read_pattern(const Component& json) {
  return json.has("Regex") ? regex_pattern(json.text("Regex"))
                           : literal_pattern(json.text("String"));
}

}  // namespace xlaunch::tokenizer
