#include "runtime/data/tokenizer/added_tokens.h"

#include "runtime/data/unicode.h"

namespace xlaunch::tokenizer {
namespace {

bool touches_word(std::string_view text, Match match) {
  return (match.begin > 0 && unicode::is_word(unicode::before(text, match.begin).code)) ||
         (match.end < text.size() && unicode::is_word(unicode::at(text, match.end).code));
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
