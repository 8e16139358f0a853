#include "runtime/resolve/plan.h"

#include <algorithm>

#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/plan/footprint.h"
#include "runtime/job/plan/spare_memory.h"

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
  const int64_t of_shards =
      gradients(route_over_shards(candidate.layout, situation.machine.platform()));
  const int64_t of_replicas =
      gradients(route_over_replicas(candidate.layout, situation.machine.platform())) / mesh.shard;
  const int64_t passes = candidate.micro_batches;

  const int64_t gathers = policy.transient_weights ? 2 * passes : 1;
  const int64_t reductions = policy.transient_gradients ? passes : 1;
  // Attention and the MLP each sum the hidden states in every pass; the embedding and head once.
  const int64_t sums = passes * (model.layers * (policy.recompute ? 6 : 4) + 2);
  const int64_t hidden =
      candidate.micro_batch_tokens * model.hidden_size * element_bytes(policy.compute);
  return gathers * others(weights, mesh.shard) + reductions * others(of_shards, mesh.shard) +
         2 * others(of_replicas, mesh.replicate) + 2 * sums * others(hidden, mesh.tensor);
}

}  // namespace

DataSize Situation::size_of_data() const {
  if (inputs) return inputs->train_size;
  const int64_t most =
      job.data.max_length < longest_example ? job.data.max_length : model.max_positions;
  const int64_t length = std::min(most, job.batch.micro_batch_tokens.value_or(most));
  return {1, length, length};
}

std::vector<std::string> Plan::warnings(bool is_quiet) const {
  std::vector<std::string> texts;
  for (const auto& [kind, text] : notices) {
    if (kind == Notice::Kind::warning || (kind == Notice::Kind::hint && !is_quiet)) {
      texts.push_back(text);
    }
  }
  return texts;
}

Candidate evaluate(const Plan& plan, const Layout& layout, int64_t micro_batch_tokens) {
  const Situation& situation = plan.situation;
  const DataSize data = situation.size_of_data();
  const int64_t data_ranks = layout.mesh.data_ranks();
  Candidate candidate{
      .layout = layout,
      .micro_batch_tokens = micro_batch_tokens,
      .micro_batches =
          micro_batches_per_update(data, plan.state.global_batch, data_ranks, micro_batch_tokens),
      .memory = plan_memory(
          situation.model, layout, situation.job, micro_batch_tokens, situation.machine.platform(),
          can_accumulate(data, plan.state.global_batch, data_ranks, micro_batch_tokens))};
  candidate.sent_bytes = sent_bytes(situation, candidate);
  const Hardware& hardware = situation.machine.hardware;
  if (hardware.host_bytes && (layout.policy.offload_optimizer || layout.policy.offload_param)) {
    candidate.host_shortfall = std::max<int64_t>(candidate.memory.host - *hardware.host_bytes, 0);
  }
  candidate.fits =
      candidate.memory.total() <= hardware.memory_bytes && candidate.host_shortfall == 0;
  return candidate;
}

Candidate evaluate(const Plan& plan, const Layout& layout) {
  const Situation& given = plan.situation;
  Demand spendable = plan.demand;
  spendable.available_bytes =
      given.machine.hardware.spendable_bytes.value_or(spendable.available_bytes);
  const Arrangement arranged =
      use_spare_memory(given.job, given.model, layout, spendable,
                       {given.size_of_data(), plan.state.global_batch}, plan.earlier_tokens);
  return evaluate(plan, arranged.layout, arranged.micro_batch_tokens);
}

double disk_bytes(const Situation& situation, int64_t checkpoints) {
  const JobSpec& job = situation.job;
  return static_cast<double>(training_shape(situation.model, job.adapter).parameter_count()) *
         static_cast<double>(checkpoints * state_bytes_per_parameter(job.optimizer) +
                             element_bytes(job.output.dtype.value_or(DType::bf16)));
}

}  // namespace xlaunch
