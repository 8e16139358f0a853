#include "runtime/text/tokenizer/byte_level.h"
#include "runtime/text/tokenizer/older_unicode.h"
#include "runtime/text/tokenizer/steps.h"
#include "runtime/text/tokenizer/word_patterns.h"
#include "runtime/text/unicode.h"

namespace xlaunch::tokenizer {
namespace {

// What becomes of a delimiter.
enum class Behavior { removed, isolated, with_previous, with_next, contiguous };

Behavior read_behavior(const Component& json) {
  const std::string name = json.text_or("behavior", "Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::with_previous;
  if (name == "MergedWithNext") return Behavior::with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  json.refuse_unsupported(name);
}

// Whether two neighbouring stretches, each a delimiter or not, make one piece.
bool joins(Behavior behavior, bool left, bool right) {
  switch (behavior) {
    case Behavior::with_previous: return !left && right;
    case Behavior::with_next: return left && !right;
    case Behavior::contiguous: return left == right;
    default: return false;
  }
}

Step split_step(Pattern pattern, Behavior behavior, bool invert = false) {
  return [=, pattern = std::move(pattern)](Piece piece, const Sink& next) {
    Match open;
    bool ends_in_delimiter = false;
    const auto close = [&] {
      const bool dropped = behavior == Behavior::removed && ends_in_delimiter;
      if (open.begin < open.end && !dropped) next(piece.slice(open.begin, open.end));
      open.begin = open.end;
    };
    const auto add = [&](size_t end, bool is_delimiter) {
      if (!joins(behavior, ends_in_delimiter, is_delimiter)) close();
      open.end = end;
      ends_in_delimiter = is_delimiter;
    };
    for_each_match(pattern, piece.text, [&](Match match) {
      if (open.end < match.begin) add(match.begin, invert);
      add(match.end, !invert);
    });
    if (open.end < piece.text.size()) add(piece.text.size(), invert);
    close();
  };
}

Step ensure_prefix_step(std::string prefix, bool only_first) {
  return [only_first, prefix = std::move(prefix)](Piece piece, const Sink& next) {
    if (piece.text.starts_with(prefix) || (only_first && !piece.is_first)) return next(piece);
    Rewritten result;
    result.append(prefix, piece.marks[0]);
    result.append(piece);
    next(result.in_place_of(piece));
  };
}

void spell_step(Piece piece, const Sink& next) {
  Rewritten spelled;
  spell_bytes(piece, spelled);
  next(spelled.in_place_of(piece));
}

void add_metaspace(const Component& json, std::vector<Step>& steps) {
  const std::string& space = json.text("replacement");
  const std::string scheme =
      json.flag("add_prefix_space", true) ? json.text_or("prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") json.refuse_unsupported(scheme);
  steps.push_back(replace_step(literal_pattern(" "), space));
  if (scheme != "never") steps.push_back(ensure_prefix_step(space, scheme == "first"));
  if (json.flag("split", true)) {
    steps.push_back(split_step(literal_pattern(space), Behavior::with_next));
  }
}

Step read_splitter(const Component& json) {
  const std::string& type = json.type();
  if (type == "Split") {
    return split_step(read_pattern(json.child("pattern")), read_behavior(json),
                      json.flag("invert"));
  }
  if (type == "Digits") {
    return split_step(character_pattern(unicode::is_number),
                      json.flag("individual_digits") ? Behavior::isolated : Behavior::contiguous);
  }
  if (type == "Punctuation") {
    return split_step(character_pattern(older_unicode::is_punctuation), read_behavior(json));
  }
  if (type == "WhitespaceSplit") {
    return split_step(character_pattern(unicode::is_space), Behavior::removed);
  }
  json.refuse_unsupported(type);
}

}  // namespace

PreTokenizers read_pre_tokenizers(const Component& root) {
  PreTokenizers result;
  std::vector<Step>& steps = result.steps;
  for (const Component& json : root.sequence("pre_tokenizer", "pretokenizers")) {
    if (result.spell_bytes_last) steps.emplace_back(spell_step);
    result.spell_bytes_last = json.type() == "ByteLevel";
    if (json.type() == "ByteLevel") {
      if (json.flag("add_prefix_space", true)) steps.push_back(ensure_prefix_step(" ", false));
      if (json.flag("use_regex", true)) {
        steps.push_back(split_step(regex_pattern(std::string(gpt2_regex)), Behavior::isolated));
      }
    } else if (json.type() == "Metaspace") {
      add_metaspace(json, steps);
    } else {
      steps.push_back(read_splitter(json));
    }
  }
  return result;
}

}  // namespace xlaunch::tokenizer
