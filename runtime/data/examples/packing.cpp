#include "runtime/data/examples/packing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "runtime/data/examples/example.h"

namespace xlaunch {
namespace {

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

void pack_examples(const Examples& examples, int64_t capacity, ExamplesWriter& writer) {
  for (int64_t first = 0; first < examples.size(); first += examples_per_window) {
    std::vector<int64_t> rows(std::min(examples_per_window, examples.size() - first));
    std::iota(rows.begin(), rows.end(), first);
    for (const Pack& pack : fill_packs(examples, std::move(rows), capacity)) {
      const Example joined = join(examples, pack);
      writer.add(joined.ids, joined.labels, joined.origin);
    }
  }
}

}  // namespace xlaunch
