#include "runtime/data/examples/prefix_tree.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "runtime/data/examples/prefix_deal.h"

namespace xlaunch {
namespace {

const PrefixRules sharing{.allows_sharing = true};

void append(Example& row, const std::vector<int32_t>& ids) {
  const size_t start = row.ids.size();
  row.ids.insert(row.ids.end(), ids.begin(), ids.end());
  row.labels.insert(row.labels.end(), ids.begin(), ids.end());
  row.labels[start] = example_start_label;
}

std::vector<int64_t> numbers_of(const MadeExamples& source) {
  std::vector<int64_t> numbers(source.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Each example goes on from a part of an earlier one, with few words, so that all cases meet.
MadeExamples random_forest(std::mt19937& random) {
  MadeExamples source;
  std::vector<std::vector<int32_t>> earlier{{}};
  source.rows.resize(1 + random() % 24);
  for (Example& row : source.rows) {
    for (size_t count = random() % 4 == 0 ? 3 : 1; count > 0; --count) {
      std::vector<int32_t> ids = earlier[random() % earlier.size()];
      if (random() % 2 == 0) ids.resize(random() % (ids.size() + 1));
      for (size_t more = random() % 12 + (ids.empty() ? 1 : 0); more > 0; --more) {
        ids.push_back(static_cast<int32_t>(random() % 3));
      }
      append(row, earlier.emplace_back(ids));
    }
    for (int32_t& label : row.labels) {
      if (is_target(label) && random() % 3 == 0) label = ignored_label;
    }
  }
  return source;
}

// `each` rows of each group in turn, which share `common` tokens and then have `own`.
MadeExamples groups_of(int32_t groups, int32_t each, size_t common, size_t own) {
  MadeExamples source;
  for (int32_t row = 0; row < groups * each; ++row) {
    std::vector<int32_t> ids(common, row % groups);
    ids.resize(common + own, groups + row);
    append(source.rows.emplace_back(), ids);
  }
  return source;
}

// The tokens that each rank computes, by micro-batch.
std::vector<std::vector<int64_t>> sizes_of_deal(const MadeExamples& source, int64_t ranks,
                                                int64_t cap, const PrefixRules& rules = sharing) {
  std::vector<std::vector<int64_t>> sizes;
  std::vector<int64_t> dealt;
  for (const auto& micro_batch : deal_by_prefix(source, numbers_of(source), ranks, cap, rules)) {
    REQUIRE(std::ssize(micro_batch) == ranks);
    sizes.emplace_back();
    for (const auto& bin : micro_batch) {
      const std::vector<int64_t> rows(bin.begin(), bin.end());
      const PrefixTree tree = tree_of(examples_in(source, rows), cap, rules);
      REQUIRE(tree.size() <= cap);
      REQUIRE(std::ssize(tree.places) <= most_rows_per_token * cap);
      sizes.back().push_back(tree.size());
      dealt.insert(dealt.end(), rows.begin(), rows.end());
    }
  }
  std::ranges::sort(dealt);
  REQUIRE(dealt == numbers_of(source));
  return sizes;
}

TEST_CASE("an example ends at its last target, unless the model would notice") {
  const std::vector<int32_t> ids(8, 1);
  const std::vector<int32_t> labels{-100, -100, 1, -100, 1, -100, -100, -100};
  const auto length_under = [&](const PrefixRules& rules) {
    ExampleView example{.ids = ids, .labels = labels};
    const int64_t dropped = drop_tails({&example, 1}, rules);
    CHECK(dropped + std::ssize(example.labels) == 8);
    return example.ids.size();
  };
  CHECK(length_under({}) == 5);
  CHECK(length_under({.needs_all_tokens = true}) == 8);
  CHECK(length_under({.length_limits = {6}}) == 7);
}

TEST_CASE("a prefix tree holds each beginning once, and gives every example back") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const MadeExamples source = random_forest(random);
    const std::vector<ExampleView> examples = examples_in(source, numbers_of(source));
    PrefixRules rules = sharing;
    if (round % 2 == 1) rules.length_limits = {9};
    const PrefixTree tree(examples, rules);
    const TreeTargets targets(examples, tree);

    // What stands for a token: whether its example is long, and all ids up to it.
    std::set<std::vector<int32_t>> stems;
    std::map<int64_t, std::vector<int32_t>> meaning;
    std::set<std::pair<int64_t, int64_t>> predictions;
    auto place = tree.places.begin();
    int64_t target = 0;
    for (size_t e = 0; e < examples.size(); ++e) {
      const ExampleView& example = examples[e];
      const int64_t length = std::ssize(example.ids);
      std::vector<int32_t> path{round % 2 == 1 && length > 9 ? 1 : 0};
      REQUIRE(tree.borrowed[e] + tree.offsets[e + 1] - tree.offsets[e] == length);
      for (int64_t i = 0; i < length; ++i, ++place) {
        path.push_back(example.ids[i]);
        REQUIRE(tree.ids.at(*place) == example.ids[i]);
        REQUIRE(tree.positions.at(*place) == i);
        REQUIRE(meaning.emplace(*place, path).first->second == path);
        REQUIRE((i < tree.borrowed[e] ? *place < tree.offsets[e]
                                      : *place == tree.offsets[e] + i - tree.borrowed[e]));
        if (i + 1 == length) continue;
        stems.insert(path);
        if (!is_target(example.labels[i + 1])) continue;
        for (const int64_t same : {target, targets.distinct.at(targets.as_distinct.at(target))}) {
          REQUIRE(targets.predictors.at(same) == *place);
          REQUIRE(targets.ids.at(same) == example.labels[i + 1]);
        }
        predictions.emplace(*place, example.labels[i + 1]);
        ++target;
      }
      REQUIRE(targets.offsets.at(e + 1) == target);
    }
    REQUIRE(tree.ids.size() == stems.size() + examples.size());
    REQUIRE(targets.distinct.size() == predictions.size());
    REQUIRE(PrefixTree(examples, {}).ids.size() == tree.places.size());
  }
}

TEST_CASE("a deal by prefixes has every row once, and keeps each tree within the cap") {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    const MadeExamples source = random_forest(random);
    size_t longest = 0;
    for (const Example& row : source.rows) longest = std::max(longest, row.ids.size());
    PrefixRules rules = sharing;
    if (round % 3 == 0) rules.length_limits = {9};
    const auto ranks = static_cast<int64_t>(1 + random() % 4);
    sizes_of_deal(source, ranks, static_cast<int64_t>(longest + random() % 60), rules);
  }
}

TEST_CASE("rows that begin alike come to one rank and micro-batch") {
  using Sizes = std::vector<std::vector<int64_t>>;
  CHECK(sizes_of_deal(groups_of(4, 8, 384, 64), 2, 896) == Sizes{{896, 896}, {896, 896}});
  CHECK(sizes_of_deal(groups_of(1, 8, 384, 64), 2, 896) == Sizes{{640, 640}});
  CHECK(sizes_of_deal(groups_of(1, 8, 384, 64), 2, 896, {}) == Sizes{{896, 896}, {896, 896}});
  // Too little to be worth it, and so much that the borrowed tokens would fill the memory.
  CHECK(sizes_of_deal(groups_of(1, 4, 8, 92), 2, 200) == Sizes{{200, 200}});
  CHECK(sizes_of_deal(groups_of(1, 64, 319, 1), 1, 340).size() == 32);
}

TEST_CASE("groups that the plan counts on fit one micro-batch, however little they share") {
  const PrefixRules rules{.allows_sharing = true, .avoids_accumulation = true};
  CHECK(sizes_of_deal(groups_of(2, 8, 2, 100), 2, 802, rules).size() == 1);
}

TEST_CASE("long rows stay apart where one rank would get all of their attention") {
  MadeExamples source = groups_of(1, 4, 3000, 10);
  for (int32_t other = 1; other < 4; ++other) {
    append(source.rows.emplace_back(), std::vector<int32_t>(3010, other));
  }
  CHECK(sizes_of_deal(source, 4, 3600).size() == 1);
  CHECK(sizes_of_deal(source, 4, 3600, {.allows_sharing = true, .attention_parity = 3000}).size() ==
        2);
}

}  // namespace
}  // namespace xlaunch
