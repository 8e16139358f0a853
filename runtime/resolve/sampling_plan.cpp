#include "runtime/resolve/sampling_plan.h"

#include <algorithm>
#include <vector>

#include "runtime/job/plan/cache_plan.h"
#include "runtime/job/plan/footprint.h"
#include "runtime/job/plan/pacing.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

// The most that one rank has to sample at once, for each occasion on which the job does.
std::vector<SamplingLoad> sampling_loads(const Plan& plan, int64_t data_ranks) {
  const Situation& given = plan.situation;
  const ObjectiveSpec& objective = given.job.objective;
  const int64_t most = most_samples_at_once(given.machine.platform().is_gpu());
  const int64_t longest = given.size_of_rows().longest;
  const int64_t held_out = given.inputs ? given.inputs->eval_longest : 0;

  std::vector<SamplingLoad> loads;
  const auto add = [&](int64_t prompts, int64_t prompt_tokens, int64_t samples) {
    int64_t completion = objective.sampling.max_tokens;
    if (given.model.positions_are_limited) {
      completion = std::min(completion, given.model.max_positions);
    }
    loads.push_back({std::min(divide_up(prompts, data_ranks), divide_up(most, samples)),
                     prompt_tokens, std::min(samples, most), completion});
  };
  if (given.sampled_tokens() > 0) {
    const Pacing pacing(given.job, plan.state.global_batch);
    add(pacing.rows, std::max(longest, held_out), pacing.examples_per_row);
  }
  if (objective.eval_generations > 0) {
    add(objective.eval_generations, held_out > 0 ? held_out : longest, 1);
  }
  return loads;
}

// What a layout holds of the weights beyond its shards, and what it frees between updates.
struct WeightCosts {
  WeightCosts(const Plan& plan, const Layout& layout) {
    const Footprint footprint(plan.shape, layout, plan.situation.machine.platform());
    for (size_t next = 1; next < footprint.stages.size(); ++next) {
      passing =
          std::max(passing, footprint.stages[next - 1].weights + footprint.stages[next].weights);
    }
    for (const Footprint::Portion& portion : footprint.portions) {
      const ShardPolicy& policy = portion.policy;
      if (policy.transient_weights) {
        kept += portion.trained * element_bytes(policy.compute) + portion.frozen;
      }
      if (policy.defers_shard_gradient()) {
        freed += portion.trained / portion.shards * element_bytes(DType::fp32);
      }
    }
    passing += footprint.expanded;
    kept += footprint.expanded;
  }

  // If each walk gathers them, or if they stay gathered.
  int64_t passing = 0;
  int64_t kept = 0;
  // Gradients.
  int64_t freed = 0;
};

}  // namespace

SamplingPlan plan_sampling(const Plan& plan, const Layout& layout, const MemoryPlan& training,
                           int64_t budget_bytes) {
  const Situation& given = plan.situation;
  const std::vector<SamplingLoad> loads = sampling_loads(plan, layout.mesh.data_ranks());
  if (loads.empty()) return {};
  const Platform platform = given.machine.platform();
  const CacheCosts costs(given.model, layout.mesh.tensor, layout.policy.compute);
  SamplingLoad load =
      std::ranges::max(loads, {}, [&](const SamplingLoad& each) { return costs.bytes_for(each); });

  // Not the merged micro-batch: that follows the free memory, and a resumed run must round alike.
  SamplingPlan sampling{.batch_tokens = std::clamp<int64_t>(
                            plan.least_tokens, 2 * most_samples_at_once(platform.is_gpu()),
                            platform.is_gpu() ? 8192 : 2048)};
  const WeightCosts weights(plan, layout);
  const int64_t lent = training.activations + training.buffers + weights.freed;
  const int64_t room =
      lent + std::max<int64_t>(budget_bytes - (training.total() - training.cache), 0);
  const auto bytes_of = [&](const SamplingLoad& tried, bool keeps_weights) {
    const int64_t samples = tried.prompts * tried.samples;
    const int64_t tokens =
        std::min(sampling.batch_tokens, tried.prompts * tried.prompt_tokens + samples);
    return costs.bytes_for(tried) + walk_bytes(given.model, layout, tokens, samples, platform) +
           (keeps_weights ? weights.kept : weights.passing);
  };
  const auto halved = [](SamplingLoad half) {
    int64_t& count = half.prompts > 1 ? half.prompts : half.samples;
    count = divide_up(count, 2);
    return half;
  };

  // Gathering for every token costs more than taking the samples in a few turns does.
  sampling.keeps_weights = layout.policy.transient_weights &&
                           given.job.objective.gathers_to_sample &&
                           bytes_of(halved(halved(load)), /*keeps_weights=*/true) <= room;
  while (bytes_of(load, sampling.keeps_weights) > room && load.prompts * load.samples > 1) {
    load = halved(load);
  }
  sampling.cache_bytes = costs.bytes_for(load);
  sampling.samples = load.prompts * load.samples;
  sampling.added_bytes = std::max<int64_t>(bytes_of(load, sampling.keeps_weights) - lent, 0);
  return sampling;
}

}  // namespace xlaunch
