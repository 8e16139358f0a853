#include <algorithm>
#include <ranges>

#include "runtime/text/tokenizer/older_unicode.h"
#include "runtime/text/tokenizer/steps.h"
#include "runtime/text/unicode.h"

namespace xlaunch::tokenizer {
namespace {

// Rewrites the piece as a whole. Its marks follow from rewriting each stretch of equal marks.
template <class Rewrite>
void rewrite_whole(Piece piece, const Sink& next, Rewrite rewrite) {
  Rewritten result{rewrite(piece.text)};
  if (result.text == piece.text) return next(piece);
  const std::string_view marks(piece.marks, piece.text.size());
  for (size_t begin = 0, end = 0; end != marks.npos; begin = end) {
    end = marks.find_first_not_of(marks[begin], begin);
    const size_t size =
        end == marks.npos
            ? result.text.size()
            : result.marks.size() + rewrite(piece.text.substr(begin, end - begin)).size();
    result.marks.resize(size, marks[begin]);
  }
  next(result.in_place_of(piece));
}

Step unicode_step(unicode::NormalForm form) {
  return [form](Piece piece, const Sink& next) {
    if (unicode::is_ascii(piece.text)) return next(piece);
    rewrite_whole(piece, next, [&](auto text) { return older_unicode::normalize(text, form); });
  };
}

void lowercase(Piece piece, const Sink& next) {
  rewrite_whole(piece, next, [](std::string_view text) {
    std::string lower;
    unicode::skip(text, 0, [&](char32_t code) { return unicode::append_lower(lower, code), true; });
    return lower;
  });
}

Step prepend_step(std::string prefix) {
  return [prefix = std::move(prefix)](Piece piece, const Sink& next) {
    Rewritten result;
    result.append(prefix, piece.marks[0]);
    result.append(piece);
    next(result.in_place_of(piece));
  };
}

Step strip_step(bool left, bool right) {
  return [=](Piece piece, const Sink& next) {
    const size_t size = piece.text.size();
    const size_t begin = left ? unicode::skip(piece.text, 0, unicode::is_space) : 0;
    const size_t end = right ? unicode::skip_back(piece.text, size, unicode::is_space) : size;
    if (begin < end) next(piece.slice(begin, end));
  };
}

Step read_normalizer(const Component& json) {
  const std::string& type = json.type();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return unicode_step({.compose = type.back() == 'C', .compatibility = type[2] == 'K'});
  }
  if (type == "Lowercase") return lowercase;
  if (type == "Prepend") return prepend_step(json.text("prepend"));
  if (type == "Strip") return strip_step(json.flag("strip_left"), json.flag("strip_right"));
  if (type == "Replace") {
    return replace_step(read_pattern(json.child("pattern")), json.text("content"));
  }
  json.refuse_unsupported(type);
}

}  // namespace

std::vector<Step> read_normalizers(const Component& root) {
  std::vector<Step> steps;
  std::ranges::transform(root.sequence("normalizer", "normalizers"), std::back_inserter(steps),
                         read_normalizer);
  return steps;
}

Step replace_step(Pattern pattern, std::string content) {
  return
      [pattern = std::move(pattern), content = std::move(content)](Piece piece, const Sink& next) {
        Rewritten result;
        size_t done = 0;
        for_each_match(pattern, piece.text, [&](Match match) {
          result.append(piece.slice(done, match.begin));
          // What is put between two characters belongs to the first.
          const bool marked = match.begin == match.end
                                  ? piece.marks[std::max<size_t>(match.begin, 1) - 1] != 0
                                  : piece.slice(match.begin, match.end).any_marked();
          result.append(content, marked);
          done = match.end;
        });
        result.append(piece.slice(done, piece.text.size()));
        if (!result.text.empty()) next(result.in_place_of(piece));
      };
}

Sink chain(const std::vector<Step>& steps, Sink last) {
  for (const Step& step : std::views::reverse(steps)) {
    last = [&step, next = std::move(last)](Piece piece) { step(piece, next); };
  }
  return last;
}

}  // namespace xlaunch::tokenizer
