#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/tokenizer/component.h"
#include "runtime/text/tokenizer/pattern.h"

namespace xlaunch::tokenizer {

// A stretch of text on its way through the pipeline. Each byte has a mark, 0 or 1, that follows it
// through every rewriting, which is how a token is known to come from a part that is learnt.
struct Piece {
  std::string_view text;
  const char* marks = nullptr;
  bool is_first = false;  // it begins where the whole input does

  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), marks + begin, is_first && begin == 0};
  }
  bool any_marked() const { return std::string_view(marks, text.size()).find(1) != text.npos; }
  bool all_marked() const { return std::string_view(marks, text.size()).find('\0') == text.npos; }
};

// Storage for a rewritten piece.
struct Rewritten {
  std::string text;
  std::string marks;

  void append(Piece piece) {
    text += piece.text;
    marks.append(piece.marks, piece.text.size());
  }
  void append(std::string_view more, bool mark) {
    text += more;
    marks.append(more.size(), mark);
  }
  Piece in_place_of(Piece original) const { return {text, marks.data(), original.is_first}; }
};

// Pieces are never empty, and are valid only during the call.
using Sink = std::function<void(Piece)>;

// A normalizer, which passes on at most one piece, or a pre-tokenizer, which passes on any number.
using Step = std::function<void(Piece, const Sink&)>;

std::vector<Step> read_normalizers(const Component& root);

struct PreTokenizers {
  std::vector<Step> steps;
  // The last step would spell each word's bytes. That is left to the caller, whose cache of words
  // mostly spares it the work.
  bool spell_bytes_last = false;
};

PreTokenizers read_pre_tokenizers(const Component& root);

Step replace_step(Pattern pattern, std::string content);

// A sink that runs a piece through `steps`, which must outlive it, and then into `last`.
Sink chain(const std::vector<Step>& steps, Sink last);

}  // namespace xlaunch::tokenizer
