#include "runtime/text/tokenizer/added_list.h"

#include <algorithm>

#include "runtime/text/json_edit.h"

namespace xlaunch::tokenizer {

using namespace json_edit;

std::string content_of(const Value& token) {
  return token.is(Value::Type::string) ? token.as_string() : string_in(token, "content");
}

Value whole_token(const Value& token) {
  const bool is_special = flag_in(token, "special", token.is(Value::Type::string));
  Value whole = with_member({}, "content", Value::string(content_of(token)));
  for (const char* flag : {"single_word", "lstrip", "rstrip"}) {
    whole = with_member(whole, flag, Value::boolean(flag_in(token, flag)));
  }
  whole =
      with_member(whole, "normalized", Value::boolean(flag_in(token, "normalized", !is_special)));
  return with_member(whole, "special", Value::boolean(is_special));
}

void AddedList::add(const Value& token) {
  const std::string content = content_of(token);
  if (content.empty()) return;
  const auto [place, is_new] = places_.emplace(content, tokens_.size());
  if (is_new) tokens_.emplace_back();
  tokens_[place->second] = whole_token(token);
}

void AddedList::add_if_absent(const Value& token) {
  if (!contains(content_of(token))) add(token);
}

Value::List AddedList::numbered(const Value& vocabulary) const {
  std::vector<int64_t> ids(tokens_.size(), -1);
  int64_t next = 0;
  if (vocabulary.is(Value::Type::dict)) {
    for (const auto& [token, id] : vocabulary.as_dict()) {
      if (!id.is(Value::Type::integer) || id.as_integer() >= INT32_MAX) continue;
      next = std::max(next, id.as_integer() + 1);
      const auto place = places_.find(token.as_string());
      if (place != places_.end()) ids[place->second] = id.as_integer();
    }
  }
  Value::List entries;
  for (size_t i = 0; i < tokens_.size(); ++i) {
    Value::Dict fields = tokens_[i].as_dict();
    fields.emplace(fields.begin(), Value::string("id"),
                   Value::integer(ids[i] < 0 ? next++ : ids[i]));
    entries.push_back(Value::dict(std::move(fields)));
  }
  std::ranges::stable_sort(entries, {},
                           [](const Value& entry) { return member(entry, "id").as_integer(); });
  return entries;
}

}  // namespace xlaunch::tokenizer
