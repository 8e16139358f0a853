#include "runtime/text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>

#include "env/base/error.h"
#include "runtime/text/unicode.h"

namespace xlaunch::tokenizer {
namespace {

constexpr int32_t no_id = -1;

uint64_t join_halves(uint32_t high, uint32_t low) {
  return uint64_t{high} << 32 | low;
}

// "a b", or ["a", "b"] in newer files.
std::pair<std::string_view, std::string_view> read_pair(const Value& merge, size_t rank) {
  if (merge.is(Value::Type::string)) {
    const std::string_view text = merge.as_string();
    const size_t space = text.find(' ');
    if (space != text.npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (merge.is(Value::Type::list)) {
    const Value::List& parts = merge.as_list();
    if (parts.size() == 2 && parts[0].is(Value::Type::string) && parts[1].is(Value::Type::string)) {
      return {parts[0].as_string(), parts[1].as_string()};
    }
  }
  refuse("merge {} is not a pair of tokens; download the file again", rank + 1);
}

void refuse_other_models(const Component& json) {
  const std::string type = json.text_or("type", json.has("merges") ? "BPE" : "without merges");
  if (type != "BPE") json.refuse_unsupported(type);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!json.text_or(affix, "").empty()) {
      json.refuse_unsupported(fmt::format("BPE with {}", affix));
    }
  }
  if (json.has("dropout") && json.field("dropout", Value::Type::real).as_real() != 0) {
    json.refuse_unsupported("BPE with dropout");
  }
}

}  // namespace

Bpe::Bpe(const Component& json)
    : fuse_unknown_(json.flag("fuse_unk")), ignore_merges_(json.flag("ignore_merges")) {
  refuse_other_models(json);
  const Value::Dict& entries = json.field("vocab", Value::Type::dict).as_dict();
  vocabulary_.reserve(entries.size());
  for (const auto& [key, id] : entries) {
    const std::string& token = key.as_string();
    vocabulary_.emplace(token, token_id(id));
    if (unicode::length(token) != 1) continue;
    const char32_t code = unicode::at(token, 0).code;
    if (code >= character_ids_.size()) character_ids_.resize(code + 1, no_id);
    character_ids_[code] = token_id(id);
  }
  const bool byte_fallback = json.flag("byte_fallback");
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = byte_fallback ? find(fmt::format("<0x{:02X}>", byte)).value_or(no_id) : no_id;
  }
  if (json.has("unk_token")) unknown_id_ = find(json.text("unk_token")).value_or(no_id);
  words_begin_at_spaces_ = find(meta_space) && !ignore_merges_;
  read_merges(json.list("merges"));
}

void Bpe::read_merges(const Value::List& merges) {
  merges_.resize(std::bit_ceil(2 * merges.size() + 1));
  const auto require = [&](std::string_view token) {
    if (const auto id = find(token)) return *id;
    refuse("a merge needs {:?}, which the vocabulary lacks; download the file again", token);
  };
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const auto [left, right] = read_pair(merges[rank], rank);
    const uint64_t pair = join_halves(require(left), require(right));
    merges_[slot_of(pair)] = {pair, rank, require(joined.assign(left).append(right))};
    if (right.starts_with(meta_space) && !left.ends_with(meta_space)) {
      words_begin_at_spaces_ = false;
    }
  }
}

std::optional<int32_t> Bpe::find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

size_t Bpe::slot_of(uint64_t pair) const {
  const size_t mask = merges_.size() - 1;
  size_t slot = (pair * 0x9E3779B97F4A7C15 >> 37) & mask;
  while (merges_[slot].pair != pair && merges_[slot].id != no_id) slot = (slot + 1) & mask;
  return slot;
}

const Bpe::Merge& Bpe::merge_of(int32_t left, int32_t right) const {
  return merges_[slot_of(join_halves(left, right))];
}

const std::vector<Bpe::Token>& Bpe::encode(std::string_view word, Workspace& workspace) const {
  workspace.tokens.clear();
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) {
    workspace.tokens.push_back({*whole, static_cast<int32_t>(word.size())});
  } else {
    split_characters(word, workspace.tokens);
    merge_all(workspace);
  }
  return workspace.tokens;
}

void Bpe::split_characters(std::string_view word, std::vector<Token>& tokens) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
  bool after_unknown = false;
  for (int32_t at = 0, end = 0; at < std::ssize(word); at = end) {
    const auto [code, bytes] = unicode::at(word, at);
    end = at + static_cast<int32_t>(bytes);
    const bool fused = std::exchange(after_unknown, false) && fuse_unknown_;
    if (code < character_ids_.size() && character_ids_[code] != no_id) {
      tokens.push_back({character_ids_[code], end});
    } else if (std::ranges::count(word.substr(at, bytes), no_id, byte_id) == 0) {
      for (int32_t i = at; i < end; ++i) tokens.push_back({byte_id(word[i]), i + 1});
    } else if (unknown_id_ != no_id) {
      if (fused) tokens.pop_back();
      tokens.push_back({unknown_id_, end});
      after_unknown = true;
    }
  }
}

// A linked list of tokens, and a heap of (rank, position) whose stale entries are skipped.
void Bpe::merge_all(Workspace& workspace) const {
  auto& [tokens, links, queue] = workspace;
  const auto count = static_cast<int32_t>(tokens.size());
  const auto offer = [&](int32_t left) {
    if (left < 0 || links[left].next == count) return;
    const Merge& merge = merge_of(tokens[left].id, tokens[links[left].next].id);
    if (merge.id == no_id) return;
    queue.push_back(join_halves(merge.rank, left));
    std::ranges::push_heap(queue, std::greater());
  };
  links.resize(count);
  for (int32_t i = 0; i < count; ++i) {
    links[i] = {i - 1, i + 1};
    offer(i);
  }
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const auto rank = static_cast<uint32_t>(queue.back() >> 32);
    const auto left = static_cast<int32_t>(queue.back());
    queue.pop_back();
    const int32_t right = links[left].next;
    if (tokens[left].id == no_id || right == count) continue;
    const Merge& merge = merge_of(tokens[left].id, tokens[right].id);
    if (merge.id == no_id || merge.rank != rank) continue;

    tokens[left] = {merge.id, tokens[right].end};
    tokens[right].id = no_id;
    links[left].next = links[right].next;
    if (links[left].next != count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  std::erase_if(tokens, [](Token token) { return token.id == no_id; });
}

}  // namespace xlaunch::tokenizer
