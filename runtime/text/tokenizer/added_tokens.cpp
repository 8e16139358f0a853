#include "runtime/text/tokenizer/added_tokens.h"

#include "runtime/text/unicode.h"

namespace xlaunch::tokenizer {
namespace {

bool touches_word(std::string_view text, Match match) {
  // What \w matches in Rust.
  static const Pattern word = regex_pattern(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}])");
  const size_t before = match.begin > 0 ? unicode::before(text, match.begin).bytes : 0;
  const size_t after = match.end < text.size() ? unicode::at(text, match.end).bytes : 0;
  return word(text.substr(match.begin - before, before), 0) ||
         word(text.substr(match.end, after), 0);
}

}  // namespace

void AddedTokens::add(std::string_view content, AddedToken token) {
  if (content.empty()) return;
  starts_token_[static_cast<unsigned char>(content[0])] = true;
  size_t node = 0;
  for (const char byte : content) {
    if (child(node, byte) == 0) {
      trie_[node].children.emplace_back(byte, trie_.size());
      trie_.emplace_back();
    }
    node = child(node, byte);
  }
  trie_[node].token = token;
}

size_t AddedTokens::child(size_t node, char byte) const {
  for (const auto& [label, index] : trie_[node].children) {
    if (label == byte) return index;
  }
  return 0;
}

std::optional<std::pair<Match, AddedToken>> AddedTokens::find(std::string_view text,
                                                              size_t from) const {
  if (trie_.size() == 1) return std::nullopt;
  for (size_t begin = from; begin < text.size(); ++begin) {
    if (!starts_token_[static_cast<unsigned char>(text[begin])]) continue;
    std::optional<std::pair<Match, AddedToken>> longest;
    for (size_t at = begin, node = 0; at < text.size(); ++at) {
      node = child(node, text[at]);
      if (node == 0) break;
      if (trie_[node].token) longest = {{begin, at + 1}, *trie_[node].token};
    }
    if (longest) return longest;
  }
  return std::nullopt;
}

void AddedTokens::split(Piece piece, const Sink& on_text, const TokenSink& on_token) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (auto found = find(text, 0); found; found = find(text, found->first.end)) {
    const auto& [match, token] = *found;
    if (token.single_word && touches_word(text, match)) continue;
    if (done < match.begin) {
      const std::string_view between = text.substr(done, match.begin - done);
      const size_t kept = token.strip_left
                              ? unicode::skip_back(between, between.size(), unicode::is_space)
                              : between.size();
      if (kept > 0) on_text(piece.slice(done, done + kept));
    }
    on_token(token.id, piece.slice(match.begin, match.end).any_marked());
    done = token.strip_right ? unicode::skip(text, match.end, unicode::is_space) : match.end;
  }
  if (done < text.size()) on_text(piece.slice(done, text.size()));
}

}  // namespace xlaunch::tokenizer
