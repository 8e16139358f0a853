#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/text/value.h"

namespace xlaunch::tokenizer {

// The "added_tokens" of a tokenizer.json, gathered from the several files that list them.
class AddedList {
 public:
  // `token` is JSON: a special token's text, or an object with "content" and flags.
  // One that is here already keeps its place, and takes the new flags only under `add`.
  void add(const Value& token);
  void add_if_absent(const Value& token);
  bool contains(const std::string& content) const { return places_.contains(content); }

  // With the ids that the tokenizers library gives them, whatever the files say: those of
  // `vocabulary`, and else the next free ones in turn.
  Value::List numbered(const Value& vocabulary) const;

 private:
  std::vector<Value> tokens_;
  std::map<std::string, size_t> places_;
};

// A token in either form as an object with all its flags, and no id.
Value whole_token(const Value& token);

// The text of a token in either form. Empty for anything else.
std::string content_of(const Value& token);

}  // namespace xlaunch::tokenizer
