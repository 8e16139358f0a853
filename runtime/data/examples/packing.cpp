#include "runtime/data/examples/packing.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace xlaunch {
namespace {

// An answer is a run of learnt tokens.
void cut(Example& example, size_t max_length, Origin& losses) {
  const std::vector<int32_t>& labels = example.labels;
  for (size_t i = max_length; i < labels.size(); ++i) {
    losses.lost_tokens += 1;
    losses.lost_targets += is_target(labels[i]);
    losses.cut_answers += is_target(labels[i]) && (i == max_length || !is_target(labels[i - 1]));
  }
  example.ids.resize(std::min(max_length, example.ids.size()));
  example.labels.resize(example.ids.size());
}

// Packing all at once would save little more, and would sort the data by length.
constexpr int64_t examples_per_window = 1000;

using Pack = std::vector<int64_t>;

// Best fit decreasing: each example, longest first, joins the fullest pack that has room for it.
std::vector<Pack> fill_packs(const Examples& examples, std::vector<int64_t> rows,
                             int64_t capacity) {
  const auto length = [&](int64_t row) { return std::ssize(examples.input_ids(row)); };
  std::ranges::stable_sort(rows, std::greater(), length);
  std::vector<Pack> packs;
  std::multimap<int64_t, size_t> by_room;
  for (const int64_t row : rows) {
    auto fit = by_room.lower_bound(length(row));
    if (fit == by_room.end()) {
      fit = by_room.emplace(capacity, packs.size());
      packs.emplace_back();
    }
    packs[fit->second].push_back(row);
    by_room.emplace(fit->first - length(row), fit->second);
    by_room.erase(fit);
  }
  return packs;
}

// Each example joins the last pack, or else begins the next.
std::vector<Pack> fill_packs_in_order(const Examples& examples, int64_t capacity) {
  std::vector<Pack> packs;
  for (int64_t row = 0, room = 0; row < examples.size(); ++row) {
    const int64_t length = std::ssize(examples.input_ids(row));
    if (length > room) {
      packs.emplace_back();
      room = capacity;
    }
    packs.back().push_back(row);
    room -= length;
  }
  return packs;
}

Example join(const Examples& examples, const Pack& pack) {
  Example joined;
  for (const int64_t row : pack) {
    const size_t start = joined.ids.size();
    std::ranges::copy(examples.input_ids(row), std::back_inserter(joined.ids));
    std::ranges::copy(examples.labels(row), std::back_inserter(joined.labels));
    joined.labels[start] = example_start_label;
    const Origin origin = examples.origin(row);
    joined.origin.lost_tokens += origin.lost_tokens;
    joined.origin.lost_targets += origin.lost_targets;
    joined.origin.cut_answers += origin.cut_answers;
  }
  return joined;
}

}  // namespace

std::vector<Example> split_document(Example whole, int64_t max_length) {
  std::vector<Example> parts;
  const int64_t size = std::ssize(whole.ids);
  if (size <= max_length) {
    parts.push_back(std::move(whole));
    return parts;
  }
  for (int64_t begin = 0, end = 0; begin < size; begin = end) {
    end = std::min(begin + max_length, size);
    // The end token alone would have nothing to be predicted from.
    if (end == size - 1 && max_length > 2) --end;
    parts.push_back({{whole.ids.begin() + begin, whole.ids.begin() + end},
                     {whole.labels.begin() + begin, whole.labels.begin() + end},
                     {.continues_row = begin > 0}});
  }
  return parts;
}

std::vector<Example> cut_examples(std::vector<Example> examples, int64_t max_length) {
  std::vector<Example> kept;
  for (Example& example : examples) {
    const auto end = example.labels.begin() + std::min(max_length, std::ssize(example.labels));
    const bool is_kept = kept.empty() || std::any_of(example.labels.begin(), end, is_target);
    cut(example, max_length, is_kept ? example.origin : kept.back().origin);
    example.origin.continues_row = !kept.empty();
    if (is_kept) kept.push_back(std::move(example));
  }
  return kept;
}

void pack_examples(const Examples& examples, int64_t capacity, ExamplesWriter& writer,
                   bool keeps_order) {
  const auto write = [&](const std::vector<Pack>& packs) {
    for (const Pack& pack : packs) {
      const Example joined = join(examples, pack);
      writer.add(joined.ids, joined.labels, joined.origin);
    }
  };
  if (keeps_order) return write(fill_packs_in_order(examples, capacity));
  for (int64_t first = 0; first < examples.size(); first += examples_per_window) {
    std::vector<int64_t> rows(std::min(examples_per_window, examples.size() - first));
    std::iota(rows.begin(), rows.end(), first);
    write(fill_packs(examples, std::move(rows), capacity));
  }
}

}  // namespace xlaunch
