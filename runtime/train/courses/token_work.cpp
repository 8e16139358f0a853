#include "runtime/train/courses/token_work.h"

#include <ATen/ops/zeros.h>

#include "env/worker/span.h"
#include "runtime/data/examples/prefix_deal.h"
#include "runtime/train/courses/token_join.h"

namespace xlaunch {

namespace {

Team team_of(Group& group) {
  return {group.rank(), group.size(),
          [&group](const at::Tensor& tensor) { group.all_reduce(tensor).wait(); },
          [&group](const auto&... parcels) { group.all_to_all(parcels...).wait(); }};
}

}  // namespace

TokenDealer::TokenDealer(const LanguageModel& model, const Objective& objective, Mesh& mesh,
                         c10::Device device, bool shares_prefixes)
    : model_(model),
      objective_(objective),
      team_index_(mesh.team()),
      teams_(mesh.shape().teams()),
      team_(team_of(mesh.team_group())),
      device_(device),
      shares_prefixes_(shares_prefixes) {}

Work TokenDealer::deal(const TokenSource& examples, const std::vector<int64_t>& rows,
                       int64_t token_cap, std::optional<RandomKey> dropout,
                       const std::shared_ptr<Pool>& pool) const {
  const Span span(Activity::data);
  Work work{.pool = pool};
  if (const int64_t count = objective_.sum_count(); count > 0) {
    work.sums = at::zeros({count}, at::TensorOptions(at::kDouble).device(device_));
  }
  for (const int64_t row : rows) work.loss_terms += objective_.terms(examples, row);
  PrefixRules rules = objective_.prefix_rules(model_);
  const bool is_noisy = dropout && rules.is_noisy;
  rules.allows_sharing &= shares_prefixes_ && !is_noisy;
  rules.needs_all_tokens |= is_noisy;

  std::vector<std::vector<ExampleView>> own;
  for (const auto& micro_batch : deal_by_prefix(examples, rows, teams_, token_cap, rules)) {
    std::vector<int64_t> numbers;
    for (const size_t index : micro_batch[team_index_]) numbers.push_back(rows[index]);
    own.push_back(examples_in(examples, numbers));
    const int64_t tails = drop_tails(own.back(), rules);
    const PrefixTree tree = tree_of(own.back(), token_cap, rules);
    const auto own_part = [&](int64_t tokens) {
      return team_.stretch_of(team_.rank, tokens).count;
    };
    work.own_tokens += {own_part(std::ssize(tree.places) + tails), own_part(tree.size() + tails)};
    // The first rank runs alone what is too short to split.
    if (tree.size() < team_.size && team_.rank > 0) own.back().clear();
  }
  work.micro_batches = std::ssize(own);
  work.lesson = [=, this, own = std::move(own)](int64_t micro_batch) -> Lesson {
    const Span joining(Activity::data);
    const PrefixTree tree = tree_of(own[micro_batch], token_cap, rules);
    TokenBatch batch = join_examples(own[micro_batch], tree, token_cap, dropout, device_,
                                     /*reads_all_tokens=*/rules.needs_all_tokens,
                                     tree.size() < team_.size ? Team() : team_);
    batch.pool = pool;
    objective_.prepare(batch);
    return {
        objective_.pass(model_, batch),
        [this, batch](const at::Tensor& log_probs) { return objective_.loss(log_probs, batch); },
        objective_.known_weights(batch),
        [this, batch](const at::Tensor& log_probs) { return objective_.sums(log_probs, batch); }};
  };
  return work;
}

}  // namespace xlaunch
