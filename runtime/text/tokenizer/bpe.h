#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/text/tokenizer/component.h"

namespace xlaunch::tokenizer {

// How SentencePiece vocabularies spell a space.
inline constexpr std::string_view meta_space = "▁";

// The byte-pair model: a word's characters, merged in the order of training.
class Bpe {
 public:
  struct Token {
    int32_t id = 0;
    int32_t end = 0;  // the offset in the word where it ends
  };

  // Reused from word to word, by one thread.
  struct Workspace {
    struct Links {
      int32_t previous = 0;
      int32_t next = 0;
    };
    std::vector<Token> tokens;
    std::vector<Links> links;
    std::vector<uint64_t> queue;
  };

  // Keeps views into `json`.
  explicit Bpe(const Component& json);

  std::optional<int32_t> find(std::string_view token) const;
  const std::unordered_map<std::string_view, int32_t>& vocabulary() const { return vocabulary_; }

  // No token has a meta_space after another character, so text that no pre-tokenizer has split can
  // be cut there into words, which are short and repeat.
  bool words_begin_at_spaces() const { return words_begin_at_spaces_; }

  const std::vector<Token>& encode(std::string_view word, Workspace& workspace) const;

 private:
  struct Merge {
    uint64_t pair = ~uint64_t{0};
    uint32_t rank = 0;
    int32_t id = -1;  // negative: the slot is free
  };

  void read_merges(const Value::List& merges);
  size_t slot_of(uint64_t pair) const;
  const Merge& merge_of(int32_t left, int32_t right) const;
  void split_characters(std::string_view word, std::vector<Token>& tokens) const;
  void merge_all(Workspace& workspace) const;

  std::unordered_map<std::string_view, int32_t> vocabulary_;
  std::vector<Merge> merges_;  // an open-addressed table
  // Each is -1 where the vocabulary has no such token.
  std::vector<int32_t> character_ids_;
  std::array<int32_t, 256> byte_ids_{};
  int32_t unknown_id_ = -1;
  bool fuse_unknown_;
  bool ignore_merges_;
  bool words_begin_at_spaces_ = false;
};

}  // namespace xlaunch::tokenizer
