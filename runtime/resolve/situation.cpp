#include "runtime/resolve/situation.h"

#include <algorithm>
#include <numeric>

#include "runtime/job/model/prefix_rules.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

// Whether examples that begin alike share those tokens in training, whatever their lengths.
bool always_shares(const Situation& given) {
  const JobSpec& job = given.job;
  const PrefixRules rules = PrefixRules::of(given.model);
  const bool is_noisy = rules.is_noisy || (job.adapter.is_used && job.adapter.dropout > 0);
  return job.batch.shares_prefixes && rules.allows_sharing && rules.length_limits.empty() &&
         (job.objective.disables_dropout || !is_noisy);
}

}  // namespace

int64_t Situation::sampled_tokens() const {
  const ObjectiveSpec& objective = job.objective;
  const bool has_all_answers = inputs && !inputs->has_prompts && objective.own_share == 0;
  if (!objective.samples() || has_all_answers) return 0;
  int64_t most = objective.sampling.max_tokens;
  // Only the data can show that the cap is too low.
  if (!inputs) most = std::min(most, job.batch.micro_batch_tokens.value_or(most + 1) - 1);
  return model.positions_are_limited ? std::min(most, model.max_positions) : most;
}

DataSize Situation::size_of_data() const {
  const DataSize rows = size_of_rows();
  const int64_t added = sampled_tokens();
  return {rows.examples, rows.tokens + rows.examples * added, rows.longest + added};
}

DataSize Situation::size_of_rows() const {
  if (inputs) return inputs->train_size;
  const bool is_pair = job.data.form == RowForm::preferences || job.data.form == RowForm::ranked;
  const int64_t most =
      (is_pair ? 2 : 1) *
      (job.data.max_length < longest_example ? job.data.max_length : model.max_positions);
  const std::optional<int64_t>& cap = job.batch.micro_batch_tokens;
  const int64_t length = cap ? std::clamp<int64_t>(*cap - sampled_tokens(), 1, most) : most;
  return {1, length, length};
}

ExampleCosts Situation::example_costs(int64_t global_batch, int64_t teams) const {
  const bool shares = always_shares(*this);
  const DataSize data =
      shares && inputs && inputs->pair_size.examples > 0 ? inputs->pair_size : size_of_data();
  ExampleCosts costs{static_cast<double>(data.tokens) / static_cast<double>(data.examples),
                     data.longest};
  if (!shares || job.objective.kind != ObjectiveKind::grpo || global_batch % teams != 0) {
    return costs;
  }
  // However the groups are cut into updates and ranks' shares, so many stay together.
  costs.group = std::gcd(job.objective.group.size, global_batch / teams);
  const int64_t own = std::max(sampled_tokens(), divide_up(data.longest, most_rows_per_token));
  costs.shared = data.longest - own;
  const double mean_shared = std::max(costs.mean - static_cast<double>(own), 0.0);
  costs.mean -= mean_shared * (1 - 1 / static_cast<double>(costs.group));
  return costs;
}

}  // namespace xlaunch
