#include "runtime/data/examples/encoder.h"

#include <algorithm>

#include "runtime/text/tokenizer/byte_level.h"

namespace xlaunch::tokenizer {
namespace {

constexpr size_t cached_words = size_t{1} << 16;

}  // namespace

Encoder::Encoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer), cache_(cached_words) {
  on_token_ = [this](int32_t id, bool marked) { add_token(id, marked); };
  on_normalized_text_ =
      chain(tokenizer.pre_tokenizers_.steps, [this](Piece piece) { add_piece(piece); });
  on_raw_text_ = chain(tokenizer.normalizers_, [this](Piece piece) {
    tokenizer_.normalized_tokens_.split(piece, on_normalized_text_, on_token_);
  });
}

Example Encoder::encode(std::string_view text, const std::string& marks) {
  example_.ids.clear();
  example_.labels.clear();
  tokenizer_.raw_tokens_.split({text, marks.data(), true}, on_raw_text_, on_token_);
  return example_;
}

void Encoder::add_token(int32_t id, bool marked) {
  example_.ids.push_back(id);
  example_.labels.push_back(marked ? id : ignored_label);
}

void Encoder::add_piece(Piece piece) {
  size_t begin = 0;
  if (tokenizer_.bpe_.words_begin_at_spaces() && !tokenizer_.pre_tokenizers_.spell_bytes_last) {
    for (size_t at = 0; (at = piece.text.find(meta_space, at + 1)) != piece.text.npos;) {
      if (piece.text.substr(0, at).ends_with(meta_space)) continue;
      add_word(piece.slice(std::exchange(begin, at), at));
    }
  }
  add_word(piece.slice(begin, piece.text.size()));
}

void Encoder::add_word(Piece word) {
  const bool marked = word.marks[0] != 0;
  const bool is_uniform = marked ? word.all_marked() : !word.any_marked();
  if (!is_uniform || word.text.size() > sizeof CachedWord::text) return add_new_word(word);

  CachedWord& cached = cache_[std::hash<std::string_view>()(word.text) % cached_words];
  if (word.text == std::string_view(cached.text.data(), cached.bytes)) {
    for (size_t i = 0; i < cached.count; ++i) add_token(cached.ids[i], marked);
    return;
  }
  const size_t first = example_.ids.size();
  add_new_word(word);
  const size_t count = example_.ids.size() - first;
  if (count > cached.ids.size()) return;
  cached.bytes = word.text.copy(cached.text.data(), word.text.size());
  cached.count = count;
  std::copy_n(example_.ids.begin() + first, count, cached.ids.begin());
}

void Encoder::add_new_word(Piece word) {
  if (tokenizer_.pre_tokenizers_.spell_bytes_last) {
    spell_bytes(word, spelled_);
    word = spelled_.in_place_of(word);
  }
  size_t begin = 0;
  for (const Bpe::Token token : tokenizer_.bpe_.encode(word.text, workspace_)) {
    add_token(token.id, word.slice(std::exchange(begin, token.end), token.end).any_marked());
  }
}

}  // namespace xlaunch::tokenizer
