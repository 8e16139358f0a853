#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/tokenizer/pattern.h"
#include "runtime/text/tokenizer/steps.h"

namespace xlaunch::tokenizer {

struct AddedToken {
  int32_t id = 0;
  bool single_word = false;
  bool strip_left = false;
  bool strip_right = false;
};

// Tokens that are cut out of the text before the model sees it: the leftmost, then the longest.
class AddedTokens {
 public:
  using TokenSink = std::function<void(int32_t id, bool marked)>;

  void add(std::string_view content, AddedToken token);

  // Passes on, in order, the tokens and the text between them.
  void split(Piece piece, const Sink& on_text, const TokenSink& on_token) const;

 private:
  struct Node {
    std::vector<std::pair<char, size_t>> children;
    std::optional<AddedToken> token;
  };

  // 0, the root, if there is none.
  size_t child(size_t node, char byte) const;
  std::optional<std::pair<Match, AddedToken>> find(std::string_view text, size_t from) const;

  std::vector<Node> trie_{1};
  std::array<bool, 256> starts_token_{};
};

}  // namespace xlaunch::tokenizer
