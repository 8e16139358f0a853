#include "runtime/data/examples/prefix_tree.h"

#include <algorithm>

namespace xlaunch {

std::vector<ExampleView> examples_in(const TokenSource& source, std::span<const int64_t> rows) {
  std::vector<ExampleView> examples;
  for (const int64_t row : rows) {
    const auto ids = source.input_ids(row);
    const auto labels = source.labels(row);
    for (int64_t start = 0; start < std::ssize(ids);) {
      const auto later = labels.subspan(start + 1);
      const int64_t length = std::ranges::find(later, example_start_label) - later.begin() + 1;
      examples.push_back({row, start, ids.subspan(start, length), labels.subspan(start, length)});
      start += length;
    }
  }
  return examples;
}

int64_t drop_tails(std::span<ExampleView> examples, const PrefixRules& rules) {
  if (rules.needs_all_tokens) return 0;
  int64_t dropped = 0;
  for (ExampleView& example : examples) {
    const int64_t whole = std::ssize(example.ids);
    int64_t length = whole;
    while (length > 2 && !is_target(example.labels[length - 1]) &&
           rules.class_of(length - 1) == rules.class_of(whole)) {
      --length;
    }
    example.ids = example.ids.first(length);
    example.labels = example.labels.first(length);
    dropped += whole - length;
  }
  return dropped;
}

PrefixTree::PrefixTree(std::span<const ExampleView> examples, const PrefixRules& rules) {
  for (const ExampleView& example : examples) {
    const int64_t length = std::ssize(example.ids);
    const int64_t before = std::ssize(places);
    const int64_t stem = rules.allows_sharing ? length - 1 : 0;
    const int64_t parent = follow(-1 - rules.class_of(length), example.ids.first(stem));
    const int64_t known = std::ssize(places) - before;
    if (known < stem) branches_.emplace(std::pair(parent, example.ids[known]), size());
    for (int64_t position = known; position < length; ++position) {
      places.push_back(size());
      ids.push_back(example.ids[position]);
      positions.push_back(position);
      goes_on_.push_back(position + 1 < stem);
    }
    offsets.push_back(size());
    borrowed.push_back(known);
  }
}

int64_t PrefixTree::follow(int64_t root, std::span<const int32_t> stem) {
  int64_t token = root;
  for (const int32_t id : stem) {
    if (token >= 0 && goes_on_[token] && ids[token + 1] == id) {
      ++token;
    } else if (const auto branch = branches_.find({token, id}); branch != branches_.end()) {
      token = branch->second;
    } else {
      break;
    }
    places.push_back(token);
  }
  return token;
}

TreeTargets::TreeTargets(std::span<const ExampleView> examples, const PrefixTree& tree) {
  // Most tokens predict one id, so only a token's further ones need a map.
  std::vector<int64_t> first_of_token(tree.size(), -1);
  std::map<std::pair<int64_t, int64_t>, int64_t> further;
  const auto add = [&](int64_t token, int64_t id) {
    const int64_t fresh = std::ssize(distinct);
    int64_t index = first_of_token[token];
    if (index < 0) {
      index = first_of_token[token] = fresh;
    } else if (ids[distinct[index]] != id) {
      index = further.emplace(std::pair(token, id), fresh).first->second;
    }
    if (index == fresh) distinct.push_back(std::ssize(ids));
    as_distinct.push_back(index);
    predictors.push_back(token);
    ids.push_back(id);
  };
  size_t first = 0;
  for (const ExampleView& example : examples) {
    for (size_t i = 1; i < example.labels.size(); ++i) {
      if (is_target(example.labels[i])) add(tree.places[first + i - 1], example.labels[i]);
    }
    first += example.labels.size();
    offsets.push_back(std::ssize(ids));
  }
}

}  // namespace xlaunch
