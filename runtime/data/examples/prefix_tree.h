#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/data/examples/examples.h"
#include "runtime/job/model/prefix_rules.h"

namespace xlaunch {

// One of the examples in a row, which holds several if it is packed or a pair.
struct ExampleView {
  int64_t row = 0;
  int64_t start = 0;  // in the row
  std::span<const int32_t> ids;
  std::span<const int32_t> labels;
};

std::vector<ExampleView> examples_in(const TokenSource& source, std::span<const int64_t> rows);

// Ends each example at its last target, where the rules say that the rest changes nothing. Returns
// the number of tokens dropped.
int64_t drop_tails(std::span<ExampleView> examples, const PrefixRules& rules);

// The tokens of some examples, with those that they begin with in common held once. An example
// borrows its first tokens from earlier ones and owns the rest, which are neighbours. Its last
// token is never shared.
class PrefixTree {
 public:
  // If the rules allow no sharing, the examples lie end to end.
  PrefixTree(std::span<const ExampleView> examples, const PrefixRules& rules);

  int64_t size() const { return std::ssize(ids); }

  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  // Example e owns tokens offsets[e] to offsets[e + 1], and borrows borrowed[e] before them.
  std::vector<int64_t> offsets{0};
  std::vector<int64_t> borrowed;
  // For each token of each example in turn, its index in `ids`.
  std::vector<int64_t> places;

 private:
  // Appends the places of the longest known beginning of `stem`, and returns the last or `root`.
  int64_t follow(int64_t root, std::span<const int32_t> stem);

  // Whether the token that follows in `ids` goes on from this one, and may be borrowed.
  std::vector<bool> goes_on_;
  // All other ways to go on: from a token, or a root below 0, and the next id to that id's token.
  std::map<std::pair<int64_t, int32_t>, int64_t> branches_;
};

// What the examples of a tree predict.
struct TreeTargets {
  TreeTargets(std::span<const ExampleView> examples, const PrefixTree& tree);

  // For each target of each example in turn: the tree's token that predicts it, and its id.
  std::vector<int64_t> predictors;
  std::vector<int64_t> ids;
  // Example e has targets offsets[e] to offsets[e + 1].
  std::vector<int64_t> offsets{0};
  // The targets that repeat no earlier one's predictor and id, and each target's index among them.
  std::vector<int64_t> distinct;
  std::vector<int64_t> as_distinct;
};

}  // namespace xlaunch
