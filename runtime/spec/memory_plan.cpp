#include "runtime/spec/memory_plan.h"

#include <algorithm>
#include <vector>

#include "runtime/spec/model_shape.h"
#include "runtime/spec/unit_layout.h"

namespace xlaunch {

namespace {

constexpr int64_t fp32_bytes = 4;
constexpr int64_t runtime_bytes = int64_t{200} << 20;

int64_t moment_bytes(const OptimizerSpec& optimizer) {
  if (optimizer.algorithm == Algorithm::adamw) return 2 * element_bytes(optimizer.moment_dtype);
  return optimizer.momentum > 0 ? fp32_bytes : 0;
}

int64_t activation_bytes(const ModelConfig& model, const Layout& layout, int64_t tokens) {
  const int64_t split = layout.mesh.tensor;
  const int64_t hidden = model.hidden_size;
  const int64_t inner = divide_up(model.intermediate_size, split);
  const int64_t attention = (2 * model.heads + 2 * model.kv_heads) * model.head_dim / split;
  // Kept per token: both norms' inputs, queries, keys, values, attention's output, gate and up.
  const int64_t layer = 2 * hidden + attention + 2 * inner;
  const int64_t kept =
      layout.policy.recompute ? model.layers * hidden + layer : model.layers * layer;
  const int64_t in_backward = tokens * (4 * inner + 3 * hidden);
  const int64_t in_head = tokens * 4 * hidden +
                          std::min(tokens, head_chunk_tokens) * divide_up(model.vocab_size, split);
  return (tokens * kept + std::max(in_backward, in_head)) * element_bytes(layout.policy.compute);
}

}  // namespace

MemoryPlan plan_memory(const ModelConfig& model, const Layout& layout,
                       const OptimizerSpec& optimizer, int64_t micro_batch_tokens) {
  const ShardPolicy& policy = layout.policy;
  int64_t whole = 0;
  std::vector<int64_t> sizes;
  for (const auto& unit : decoder_shape(model).units) {
    // The last rank of the tensor axis has the largest share of what does not divide evenly.
    sizes.push_back(UnitLayout(unit, layout.mesh, layout.mesh.tensor - 1).size);
    whole += sizes.back();
  }
  const int64_t shard = whole / layout.mesh.shard;
  // A unit in use and its neighbour in transit; the largest pair is the vocabulary and a layer.
  const int64_t in_use = sizes[0] + 2 * sizes[1];
  const bool separate_gradient = policy.transient_gradients || policy.offload_optimizer;

  return {.weights =
              (policy.transient_weights ? shard + in_use : whole) * element_bytes(policy.compute),
          .gradients =
              ((policy.transient_gradients ? in_use : whole) + (separate_gradient ? shard : 0)) *
              fp32_bytes,
          .optimizer =
              shard * ((policy.master_is_weights() ? 0 : fp32_bytes) + moment_bytes(optimizer)),
          .activations = activation_bytes(model, layout, micro_batch_tokens),
          .runtime = runtime_bytes};
}

Layout choose_layout(const JobSpec& job, const ModelConfig& model, const Demand& demand) {
  check_tensor_size(model, job.layout.tensor);
  const auto with = [&](Strategy strategy) {
    return make_layout(job.layout, strategy, demand.compute, demand.world_size);
  };
  if (job.layout.strategy) return with(*job.layout.strategy);
  if (job.layout.offload_param) return with(Strategy::zero3);
  if (with(Strategy::zero1).mesh.shard == 1) return with(Strategy::ddp);

  // ZeRO-1 moves as many bytes as DDP and divides the update. ZeRO-2 is as fast with one
  // micro-batch, and reduces gradients once for each further one. ZeRO-3 also gathers for each.
  for (const Strategy strategy :
       {demand.accumulates ? Strategy::zero1 : Strategy::zero2, Strategy::zero2}) {
    const Layout layout = with(strategy);
    if (plan_memory(model, layout, job.optimizer, demand.micro_batch_tokens).total() <=
        demand.available_bytes)
      return layout;
  }
  return with(Strategy::zero3);
}

}  // namespace xlaunch
