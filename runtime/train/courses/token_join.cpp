#include "runtime/train/courses/token_join.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/blocks/prefixes/bundle.h"
#include "runtime/kernels/index_lists.h"
#include "runtime/kernels/transfer.h"

namespace xlaunch {

namespace {

std::vector<Bundle> bundle_up(const PrefixTree& tree, const TokenBatch& batch, int64_t token_cap) {
  const auto length_of = [&](size_t example) {
    return tree.borrowed[example] + tree.offsets[example + 1] - tree.offsets[example];
  };
  std::vector<Bundle> bundles;
  std::span<const int64_t> places = tree.places;
  for (size_t example = 0; example < tree.borrowed.size();) {
    Bundle bundle{.offsets = {0}, .first_own = tree.offsets[example]};
    std::vector<int64_t> own;
    int64_t tokens = 0;
    for (; example < tree.borrowed.size(); ++example) {
      const int64_t end = tokens + length_of(example);
      if (tokens > 0 && end > token_cap) break;
      for (tokens += tree.borrowed[example]; tokens < end; ++tokens) own.push_back(tokens);
      bundle.offsets.push_back(end);
      bundle.borrowed.push_back(tree.borrowed[example]);
    }
    const auto sent = kernels::send_lists({places.first(tokens), own}, batch.ids.device());
    places = places.subspan(tokens);
    bundle.places = sent[0];
    bundle.own = sent[1];
    bundle.positions = bundle.spread(batch.positions);
    bundles.push_back(std::move(bundle));
  }
  return bundles;
}

SharedPrefixes describe_sharing(const PrefixTree& tree, const TreeTargets& targets,
                                const TokenBatch& batch, int64_t token_cap) {
  std::vector<int64_t> uses(tree.size());
  for (const int64_t place : tree.places) ++uses[place];
  const auto sent =
      kernels::send_lists({uses, targets.distinct, targets.as_distinct}, batch.ids.device());
  return {.borrowed = tree.borrowed,
          .places = tree.places,
          .bundles = bundle_up(tree, batch, token_cap),
          .bundle_tokens = token_cap,
          .uses = sent[0].to(at::kFloat).unsqueeze(1),
          .distinct_targets = sent[1],
          .as_distinct = sent[2]};
}

// The distinct ones of `predictors`, if they are few enough among so many tokens.
at::Tensor tokens_to_read(std::vector<int64_t> predictors, int64_t tokens, c10::Device device) {
  std::ranges::sort(predictors);
  predictors.erase(std::ranges::unique(predictors).begin(), predictors.end());
  // Picking them out costs a few copies.
  if (predictors.empty() || 8 * std::ssize(predictors) > 7 * tokens) return {};
  return kernels::send_lists({predictors}, device).front();
}

TeamShare describe_share(const Team& team, const TreeTargets& targets, const TokenBatch& batch,
                         bool reads_all_tokens) {
  const auto [first, count] = team.stretch_of(team.rank, batch.ids.numel());
  const bool repeats = batch.shared_prefixes != nullptr;
  std::vector<int64_t> own;
  std::vector<int64_t> predictors;
  for (int64_t i = 0; i < std::ssize(repeats ? targets.distinct : targets.ids); ++i) {
    const int64_t predictor = targets.predictors[repeats ? targets.distinct[i] : i] - first;
    if (predictor < 0 || predictor >= count) continue;
    own.push_back(i);
    predictors.push_back(predictor);
  }
  const c10::Device device = batch.ids.device();
  return {team, kernels::send_lists({own}, device).front(),
          reads_all_tokens ? at::Tensor() : tokens_to_read(predictors, count, device)};
}

}  // namespace

TokenBatch join_examples(std::span<const ExampleView> examples, const PrefixTree& tree,
                         int64_t token_cap, std::optional<RandomKey> dropout, c10::Device device,
                         bool reads_all_tokens, const Team& team) {
  const TreeTargets targets(examples, tree);
  const auto on_device = [&](const std::vector<int64_t>& values) {
    return kernels::send(at::tensor(values, at::kLong), device);
  };
  TokenBatch batch{.ids = on_device(tree.ids),
                   .positions = on_device(tree.positions),
                   .offsets = tree.offsets,
                   .predictors = on_device(targets.predictors),
                   .targets = on_device(targets.ids),
                   .target_offsets = targets.offsets};
  for (const ExampleView& example : examples) {
    batch.rows.push_back(example.row);
    if (!dropout) continue;
    const RandomKey key = dropout->fold(example.row);
    batch.dropout_keys.push_back(example.start == 0 ? key : key.fold(example.start));
  }
  if (tree.size() < std::ssize(tree.places)) {
    batch.shared_prefixes =
        std::make_shared<SharedPrefixes>(describe_sharing(tree, targets, batch, token_cap));
  }
  if (team.size > 1) {
    batch.share =
        std::make_shared<TeamShare>(describe_share(team, targets, batch, reads_all_tokens));
  } else if (!reads_all_tokens) {
    batch.read_tokens = tokens_to_read(targets.predictors, tree.size(), device);
  }
  return batch;
}

}  // namespace xlaunch
