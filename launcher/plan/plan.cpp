#include "launcher/plan/plan.h"

#include <algorithm>

#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/plan/batches.h"
#include "runtime/job/plan/fitting.h"
#include "runtime/job/plan/footprint.h"

namespace xlaunch {
namespace {

int64_t sent_bytes(const Situation& situation, const Candidate& candidate) {
  const ModelConfig& model = situation.model;
  const auto& [strategy, mesh, policy] = candidate.layout;
  const auto others = [](int64_t bytes, int64_t ranks) { return bytes / ranks * (ranks - 1); };
  const Footprint footprint(training_shape(model, situation.job.adapter), candidate.layout);
  // Frozen weights that stay whole are gathered only once, at the start.
  const int64_t weights = footprint.trained * element_bytes(policy.compute) +
                          (policy.transient_weights ? footprint.frozen : 0);
  const auto gradients = [&](const GradientRoute& route) {
    return footprint.trained * element_bytes(route.is_narrow ? DType::bf16 : DType::fp32);
  };
  const int64_t of_shards = gradients(route_over_shards(candidate.layout, situation.platform()));
  const int64_t of_replicas =
      gradients(route_over_replicas(candidate.layout, situation.platform())) / mesh.shard;
  const int64_t passes = candidate.micro_batches;

  const int64_t gathers = policy.transient_weights ? 2 * passes : 1;
  const int64_t reductions = policy.transient_gradients ? passes : 1;
  // Besides the blocks, the embedding and the head each sum the hidden states once.
  const int64_t sums = footprint.forward_sums * (policy.recompute ? 2 : 1) +
                       footprint.backward_sums + 2 * model.hidden_size;
  const int64_t summed = sums * candidate.micro_batch_tokens * element_bytes(policy.compute);
  return gathers * others(weights, mesh.shard) + reductions * others(of_shards, mesh.shard) +
         2 * others(of_replicas, mesh.replicate) + 2 * passes * others(summed, mesh.tensor);
}

}  // namespace

DataSize Situation::size_of_data() const {
  const int64_t most =
      job.data.max_length < longest_example ? job.data.max_length : model.max_positions;
  const int64_t length = std::min(most, job.batch.micro_batch_tokens.value_or(most));
  return data.value_or(DataSize{1, length, length});
}

Candidate evaluate(const Plan& plan, const Layout& layout, int64_t micro_batch_tokens) {
  const Situation& situation = plan.situation;
  const DataSize data = situation.size_of_data();
  const int64_t data_ranks = layout.mesh.data_ranks();
  Candidate candidate{
      .layout = layout,
      .micro_batch_tokens = micro_batch_tokens,
      .micro_batches =
          micro_batches_per_update(data, plan.global_batch, data_ranks, micro_batch_tokens),
      .memory = plan_memory(
          situation.model, layout, situation.job, micro_batch_tokens, situation.platform(),
          can_accumulate(data, plan.global_batch, data_ranks, micro_batch_tokens))};
  candidate.sent_bytes = sent_bytes(situation, candidate);
  const Hardware& hardware = situation.hardware;
  if (hardware.host_bytes && (layout.policy.offload_optimizer || layout.policy.offload_param)) {
    candidate.host_shortfall = std::max<int64_t>(candidate.memory.host - *hardware.host_bytes, 0);
  }
  candidate.fits =
      candidate.memory.total() <= hardware.memory_bytes && candidate.host_shortfall == 0;
  return candidate;
}

Candidate evaluate(const Plan& plan, const Layout& layout) {
  const Situation& given = plan.situation;
  const Arrangement arranged = use_spare_memory(given.job, given.model, layout, plan.demand,
                                                {given.size_of_data(), plan.global_batch});
  return evaluate(plan, arranged.layout, arranged.micro_batch_tokens);
}

Plan make_plan(Situation situation) {
  Plan plan{std::move(situation)};
  const Situation& given = plan.situation;
  const JobSpec& job = given.job;
  const DataSize data = given.size_of_data();
  const int64_t data_ranks = check_mesh(job, given.world_size()).data_ranks();

  // On resuming, a given global batch need not be the product of the other numbers.
  plan.resumed = find_saved_progress(job);
  const bool may_resume =
      plan.resumed || (!job.output.resume.empty() && job.output.resume != "auto");
  plan.global_batch = may_resume && job.batch.global ? *job.batch.global
                      : plan.resumed                 ? plan.resumed->global_batch
                                                     : global_batch_size(job, data_ranks);
  if (job.batch.max_steps > 0) {
    plan.steps = job.batch.max_steps;
  } else if (given.data) {
    SavedProgress done = plan.resumed.value_or(SavedProgress{});
    // These are other data, which the workers refuse or start from their beginning.
    if (done.position.row >= data.examples) done.position = {};
    plan.steps = done.step + DataOrder(job, data.examples, plan.global_batch, done.position)
                                 .updates_until(job.batch.epochs);
  }
  const int64_t tokens = micro_batch_tokens(job, plan.global_batch, data_ranks, data.longest);
  plan.demand = {
      .compute = choose_precision(job.precision, given.hardware.processor, given.hardware.has_bf16),
      .world_size = given.world_size(),
      .micro_batch_tokens = tokens,
      .accumulates = micro_batches_per_update(data, plan.global_batch, data_ranks, tokens) > 1,
      .available_bytes = given.hardware.memory_bytes,
      .platform = given.platform(),
      .can_accumulate = can_accumulate(data, plan.global_batch, data_ranks, tokens)};
  plan.chosen = evaluate(plan, choose_layout(job, given.model, plan.demand));
  return plan;
}

MeshShape check_mesh(const JobSpec& job, int64_t world_size) {
  return make_layout(job.layout, job.layout.strategy.value_or(Strategy::zero3), DType::fp32,
                     world_size)
      .mesh;
}

}  // namespace xlaunch
