#include "runtime/data/examples/prefix_deal.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

bool is_worth_sharing(int64_t shared_tokens, int64_t whole_tokens) {
  return (whole_tokens - shared_tokens) * tokens_per_least_saving >= whole_tokens;
}

// Bounds from above what sets of rows cost in tokens. Within a row it counts all that is shared,
// and between rows what their first examples share.
class RowCosts {
 public:
  RowCosts(const TokenSource& source, std::span<const int64_t> numbers, const PrefixRules& rules) {
    for (const int64_t number : numbers) {
      const std::vector<ExampleView> examples = examples_in(source, {&number, 1});
      const std::span<const int32_t> first = examples.front().ids;
      const int64_t length = std::ssize(source.input_ids(number));
      const int64_t least = divide_up(length, most_rows_per_token);
      const int64_t alone = examples.size() == 1 ? length : PrefixTree(examples, rules).size();
      rows_.push_back({first.first(first.size() - 1), rules.class_of(std::ssize(first)), length,
                       std::max(alone, least), least});
      for (const ExampleView& example : examples) {
        rows_.back().attention +=
            std::ssize(example.ids) * std::ssize(example.ids) / rules.attention_parity;
      }
    }
    order_.resize(rows_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, [&](size_t a, size_t b) {
      if (rows_[a].kind != rows_[b].kind) return rows_[a].kind < rows_[b].kind;
      return std::ranges::lexicographical_compare(rows_[a].stem, rows_[b].stem);
    });
    for (size_t place = 0; place < order_.size(); ++place) {
      Row& row = rows_[order_[place]];
      row.place = place;
      if (place > 0) row.saving = saving(rows_[order_[place - 1]], row);
    }
  }

  int64_t largest() const { return std::ranges::max(rows_, {}, &Row::alone).alone; }

  // Counts on nothing that one row shares with another.
  Deal deal_by_length(int64_t ranks, int64_t token_cap) const {
    return deal_without(0, ranks, token_cap);
  }

  // Balances the ranks well, and suits rows that all begin alike and then differ.
  Deal deal_evenly(int64_t ranks, int64_t token_cap) const {
    int64_t common = rows_.size() > 1 ? token_cap : 0;
    for (const Row& row : rows_) {
      if (row.place > 0) common = std::min(common, row.saving);
      common = std::min(common, row.alone - row.least);
    }
    return deal_without(common, ranks, token_cap);
  }

  // Keeps the branches of the tree together, in bins of which the fullest is as small as can be.
  Deal deal_in_order(int64_t ranks, int64_t token_cap) const {
    const int64_t bins = round_up(std::ssize(fill_in_order(token_cap)), ranks);
    int64_t low = largest();
    for (int64_t high = token_cap; low < high;) {
      const int64_t middle = std::midpoint(low, high);
      if (std::ssize(fill_in_order(middle)) <= bins) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return deal_bins(fill_in_order(low), ranks);
  }

  // In tokens. Each micro-batch takes as long as its fullest rank.
  int64_t time_of(const Deal& deal, int64_t token_cap) const {
    int64_t time = 0;
    for (const auto& micro_batch : deal) {
      int64_t fullest = 0;
      for (const auto& bin : micro_batch) fullest = std::max(fullest, time_of_bin(bin, token_cap));
      time += fullest;
    }
    return time;
  }

 private:
  struct Row {
    std::span<const int32_t> stem;
    int64_t kind = 0;
    int64_t length = 0;
    // Its cost by itself, and the least that it adds to others'.
    int64_t alone = 0;
    int64_t least = 0;
    // The time of its attention, in tokens. Some kernels spend all of it on a shared row too.
    int64_t attention = 0;
    // In the order of the stems, and what it saves after the row before it there.
    size_t place = 0;
    int64_t saving = 0;
  };

  static int64_t saving(const Row& earlier, const Row& row) {
    if (earlier.kind != row.kind) return 0;
    const int64_t common = std::ranges::mismatch(row.stem, earlier.stem).in1 - row.stem.begin();
    return std::min(common, row.alone - row.least);
  }

  Deal deal_without(int64_t common, int64_t ranks, int64_t token_cap) const {
    std::vector<int64_t> rests;
    rests.reserve(rows_.size());
    for (const Row& row : rows_) rests.push_back(row.alone - common);
    return deal_examples(rests, ranks, token_cap - common);
  }

  std::vector<Bin> fill_in_order(int64_t most) const {
    std::vector<Bin> bins;
    for (const size_t index : order_) {
      const Row& row = rows_[index];
      if (!bins.empty() && bins.back().tokens + row.alone - row.saving <= most) {
        bins.back().tokens += row.alone - row.saving;
        bins.back().examples.push_back(index);
      } else {
        bins.push_back({row.alone, {index}});
      }
    }
    return bins;
  }

  int64_t time_of_bin(std::vector<size_t> bin, int64_t token_cap) const {
    std::ranges::sort(bin, {}, [&](size_t index) { return rows_[index].place; });
    int64_t whole = 0;
    int64_t shared = 0;
    int64_t attention = 0;
    for (size_t i = 0; i < bin.size(); ++i) {
      const Row& row = rows_[bin[i]];
      whole += row.length;
      attention += row.attention;
      shared += row.alone - (i > 0 ? saving(rows_[bin[i - 1]], row) : 0);
    }
    return attention + (whole > token_cap || is_worth_sharing(shared, whole) ? shared : whole);
  }

  std::vector<Row> rows_;
  std::vector<size_t> order_;
};

}  // namespace

Deal deal_by_prefix(const TokenSource& source, std::span<const int64_t> rows, int64_t ranks,
                    int64_t token_cap, const PrefixRules& rules) {
  if (!rules.allows_sharing || rows.empty()) {
    std::vector<int64_t> lengths;
    lengths.reserve(rows.size());
    for (const int64_t row : rows) lengths.push_back(std::ssize(source.input_ids(row)));
    return deal_examples(lengths, ranks, token_cap);
  }
  const RowCosts costs(source, rows, rules);
  token_cap = std::max(token_cap, costs.largest());
  Deal plain = costs.deal_by_length(ranks, token_cap);
  Deal even = costs.deal_evenly(ranks, token_cap);
  Deal ordered = costs.deal_in_order(ranks, token_cap);

  const auto accumulates = [&](const Deal& deal) {
    return rules.avoids_accumulation && deal.size() > 1;
  };
  const auto merit = [&](const Deal& deal) {
    return std::pair(accumulates(deal), costs.time_of(deal, token_cap));
  };
  Deal& best = merit(even) <= merit(ordered) ? even : ordered;
  if (accumulates(best) != accumulates(plain)) return std::move(accumulates(best) ? plain : best);
  return std::move(is_worth_sharing(merit(best).second, merit(plain).second) ? best : plain);
}

PrefixTree tree_of(std::span<const ExampleView> examples, int64_t token_cap,
                   const PrefixRules& rules) {
  PrefixTree tree(examples, rules);
  const int64_t whole = std::ssize(tree.places);
  if (tree.size() == whole || whole > token_cap || is_worth_sharing(tree.size(), whole)) {
    return tree;
  }
  return {examples, PrefixRules()};
}

}  // namespace xlaunch
