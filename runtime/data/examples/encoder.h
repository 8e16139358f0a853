#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "runtime/data/examples/examples.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace xlaunch::tokenizer {

// One thread's way to run a Tokenizer, with a cache of the words that it has met.
class Encoder {
 public:
  explicit Encoder(const Tokenizer& tokenizer);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

  // The tokens of valid UTF-8, without the post-processor's. `marks` has a 0 or 1 for each byte,
  // and a token gets a label if any of its bytes has a 1.
  Example encode(std::string_view text, const std::string& marks);

 private:
  struct alignas(64) CachedWord {
    std::array<char, 30> text{};
    uint8_t bytes = 0;
    uint8_t count = 0;
    std::array<int32_t, 8> ids{};
  };

  void add_token(int32_t id, bool marked);
  void add_piece(Piece piece);
  void add_word(Piece word);
  void add_new_word(Piece word);

  const Tokenizer& tokenizer_;
  AddedTokens::TokenSink on_token_;
  Sink on_normalized_text_;
  Sink on_raw_text_;
  Bpe::Workspace workspace_;
  Rewritten spelled_;
  std::vector<CachedWord> cache_;
  Example example_;
};

}  // namespace xlaunch::tokenizer
