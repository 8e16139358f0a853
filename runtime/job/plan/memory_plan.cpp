#include "runtime/job/plan/memory_plan.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/plan/block_activations.h"
#include "runtime/job/plan/footprint.h"
#include "runtime/job/plan/update_rules.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

constexpr int64_t fp32_bytes = 4;
// A worker that holds no tensors, as measured by scripts/benchmarks/planning.py.
constexpr int64_t runtime_bytes = int64_t{150} << 20;
// Allowances, not measurements: a CUDA context with its libraries' workspaces, and their host side.
constexpr int64_t gpu_runtime_bytes = int64_t{1} << 30;
constexpr int64_t gpu_host_bytes = int64_t{2} << 30;

// NCCL keeps buffers for each channel of each communicator, and opens many more channels over
// NVLink than over PCIe. Its users report 1 to 1.6 GB a communicator on eight NVLink cards, and its
// makers that the need stops growing beyond a node or two. So these are allowances too. Exchanging
// 16-bit gradients takes buffers for each peer besides.
int64_t nccl_bytes(const Layout& layout, const Footprint& footprint, const JobSpec& job,
                   const Platform& platform) {
  const auto of_axis = [&](int64_t ranks, bool is_narrow) {
    const int64_t per_rank = int64_t{platform.has_nvlink ? 192 : 64} << 20;
    return ranks == 1 ? 0
                      : std::min<int64_t>(ranks, 8) * (per_rank + (is_narrow ? per_rank / 2 : 0));
  };
  const MeshShape& mesh = layout.mesh;
  int64_t bytes = of_axis(mesh.replicate, route_over_replicas(layout, platform).is_narrow) +
                  of_axis(mesh.shard, route_over_shards(layout, platform).is_narrow) +
                  of_axis(mesh.tensor, false) + of_axis(mesh.expert, true) +
                  of_axis(mesh.context, true);
  // Muon's matrices travel in one group of all the ranks that hold their parts.
  if (job.optimizer.algorithm == Algorithm::muon && mesh.shard > 1 && mesh.tensor > 1) {
    bytes += of_axis(mesh.shard * mesh.tensor, true);
  }
  // Experts that are spread are gathered and summed in groups of their own.
  const auto spread = std::ranges::find(footprint.portions, Sharding().for_experts(),
                                        &Footprint::Portion::sharding);
  if (spread == footprint.portions.end()) return bytes;
  if (spread->shards != mesh.shard) bytes += of_axis(spread->shards, spread->over_shards.is_narrow);
  if (spread->replicas != mesh.replicate) {
    bytes += of_axis(spread->replicas, spread->over_replicas.is_narrow);
  }
  return bytes;
}

// What exists only for a while, at one of the moments when a rank may be fullest.
struct Moment {
  int64_t activations = 0;
  int64_t buffers = 0;
  // Bytes of the shard's gradients that the first backward pass has not written yet. If they are
  // allocated only when written, activations can use their memory until then.
  int64_t unreached = 0;
};

// The most of each kind that any of these stages takes.
Footprint::Stage largest(std::span<const Footprint::Stage> stages) {
  Footprint::Stage most;
  for (const Footprint::Stage& stage : stages) {
    most = {std::max(most.weights, stage.weights), std::max(most.gradients, stage.gradients),
            std::max(most.narrowed, stage.narrowed)};
  }
  return most;
}

// A micro-batch's activations in all layers, in elements for each token.
struct StackActivations {
  BlockActivations prelude;
  // Of the first layer that has a backward pass.
  BlockActivations first;
  int64_t kept = 0;
  // The most in the backward pass of a layer that has kept its graph, and of one that runs again.
  // Each is counted as if the fullest layer of its kind were the last.
  int64_t in_kept_layer = 0;
  int64_t in_recomputed_layer = 0;
};

StackActivations stack_up(const ModelConfig& model, const Layout& layout,
                          const Footprint& footprint, const MicroBatchLoad& load) {
  const int64_t count = std::ssize(model.blocks);
  const int64_t recomputed = layout.policy.recomputed_of(count);
  const int64_t lowest = std::clamp<int64_t>(footprint.first_trained_stage - 1, 0, count - 1);
  // The prelude is layer -1, and is recomputed with the first.
  const auto keeping_of = [&](int64_t layer) {
    if (layer + 1 < footprint.first_trained_stage) return Keeping::nothing;
    return std::max<int64_t>(layer, 0) < recomputed ? Keeping::input : Keeping::graph;
  };
  StackActivations stack;
  if (model.prelude) {
    stack.prelude = activations_of(*model.prelude, layout, load, keeping_of(-1));
  }
  stack.kept = stack.prelude.kept;
  int64_t most_recomputing = 0;
  int64_t most_passing = 0;
  for (int64_t layer = 0; layer < count; ++layer) {
    const Keeping keeping = keeping_of(layer);
    BlockActivations own = activations_of(model.blocks[layer], layout, load, keeping);
    if (keeping == Keeping::graph) own.kept += footprint.adapter_activations / (count - lowest);
    if (layer == lowest) stack.first = own;
    stack.kept += own.kept;
    int64_t& most = keeping == Keeping::input ? most_recomputing : most_passing;
    most = std::max(most, own.in_backward);
    (keeping == Keeping::input ? stack.in_recomputed_layer : stack.in_kept_layer) =
        stack.kept + most;
  }
  return stack;
}

std::vector<Moment> fullest_moments(const ModelConfig& model, const Layout& layout,
                                    const Footprint& footprint, const MicroBatchLoad& load) {
  const int64_t tokens = load.tokens;
  const ShardPolicy& policy = layout.policy;
  const int64_t split = layout.mesh.tensor;
  const int64_t hidden = model.hidden_size;
  const int64_t count = std::ssize(model.blocks);
  const int64_t recomputed = policy.recomputed_of(count);
  const auto [prelude, first, kept, in_kept_layer, in_recomputed_layer] =
      stack_up(model, layout, footprint, load);
  const int64_t logits =
      model.is_classifier ? 0
                          : std::min(tokens, head_chunk_tokens(load.is_on_gpu)) *
                                round_up(divide_up(model.vocab_size, split), vocabulary_multiple);

  // A unit's sum takes a stage for each round, and meanwhile may hold a 16-bit copy of its terms.
  int64_t summing = 1;
  int64_t deferred = 0;
  for (const Footprint::Portion& part : footprint.portions) {
    if (part.is_frozen) continue;
    summing = std::max(summing, part.over_shards.rounds + part.over_replicas.rounds);
    if (part.policy.defers_shard_gradient()) deferred += part.trained * fp32_bytes / part.shards;
  }

  const auto moment = [&](int64_t activations, int64_t gathered, int64_t gradients) {
    return Moment{activations * element_bytes(policy.compute), gathered + gradients};
  };
  const Footprint::Stage& embedding = footprint.stages.front();
  const Footprint::Stage layer = largest(std::span(footprint.stages).subspan(1, count));
  const Footprint::Stage& head = footprint.stages.back();
  // A stage works while the next is gathered and those before are reduced. A tied head's
  // gradient stays until the embedding has added its own.
  const auto in_flight = [&](int64_t Footprint::Stage::* bytes) {
    return (footprint.shares_gradients ? layer.*bytes : std::max(head.*bytes, layer.*bytes)) +
           (summing - 1) * layer.*bytes;
  };
  Moment in_layer = moment(tokens * in_kept_layer, 2 * layer.weights,
                           in_flight(&Footprint::Stage::gradients) + layer.gradients +
                               (footprint.shares_gradients ? head.gradients : 0));
  const int64_t joined = policy.remake || recomputed == count ? 0 : footprint.joined_factors;
  in_layer.buffers += footprint.expanded + in_flight(&Footprint::Stage::narrowed) + joined;
  Moment in_embedding = moment(
      tokens * std::max(first.in_backward, prelude.kept + prelude.in_backward),
      embedding.weights + layer.weights, embedding.gradients + (summing + 1) * layer.gradients);
  in_embedding.buffers += embedding.narrowed;
  const Moment in_first_layer{
      tokens * (prelude.kept + first.kept + first.in_backward) * element_bytes(policy.compute),
      in_layer.buffers};
  Moment in_head =
      moment(tokens * (kept + 4 * hidden) + logits, head.weights + layer.weights, head.gradients);
  in_head.buffers += joined;
  in_head.unreached = deferred;
  in_layer.unreached = deferred - (footprint.shares_gradients ? 0 : head.deferred);
  const Moment in_recomputed{tokens * in_recomputed_layer * element_bytes(policy.compute),
                             in_layer.buffers, in_layer.unreached / count * recomputed};
  return {in_head,        in_layer,     in_recomputed,
          in_first_layer, in_embedding, {.buffers = footprint.saving}};
}

}  // namespace

MemoryPlan plan_state(const ModelShape& model, const Footprint& footprint, const Layout& layout,
                      const JobSpec& job, const Platform& platform) {
  const OptimizerBytes optimizer(job.optimizer, model, layout);
  const bool on_gpu = platform.is_gpu();
  MemoryPlan plan{.runtime = on_gpu
                                 ? gpu_runtime_bytes + nccl_bytes(layout, footprint, job, platform)
                                 : runtime_bytes,
                  .host = on_gpu ? gpu_host_bytes : 0};
  for (const Footprint::Portion& portion : footprint.portions) {
    const ShardPolicy& policy = portion.policy;
    const int64_t weight_bytes = element_bytes(policy.compute);
    const int64_t whole = portion.trained;
    const int64_t shard = whole / portion.shards;
    const auto add_shard = [&](int64_t& part, bool offloaded, int64_t bytes_each) {
      (on_gpu && offloaded ? plan.host : part) += shard * bytes_each;
    };
    if (policy.transient_weights) {
      add_shard(plan.weights, policy.offload_param,
                policy.master_is_weights() ? fp32_bytes : weight_bytes);
      (on_gpu && policy.offload_param ? plan.host : plan.weights) +=
          portion.frozen / portion.shards;
    } else {
      plan.weights += whole * weight_bytes + portion.frozen;
    }
    if (!policy.transient_gradients) plan.gradients += whole * fp32_bytes;
    if (policy.transient_gradients || policy.offload_optimizer) {
      add_shard(plan.gradients, policy.offload_optimizer, fp32_bytes);
    }
    add_shard(plan.optimizer, policy.offload_optimizer,
              policy.master_is_weights() ? 0 : fp32_bytes);
  }
  (on_gpu && layout.policy.offload_optimizer ? plan.host : plan.optimizer) += optimizer.moments;
  plan.buffers = optimizer.passing;
  return plan;
}

MemoryPlan plan_memory(const ModelConfig& model, const Layout& layout, const JobSpec& job,
                       int64_t micro_batch_tokens, const Platform& platform) {
  const ModelShape trained = training_shape(model, job.adapter);
  return plan_memory(model, trained, Footprint(trained, layout, platform), layout, job,
                     micro_batch_tokens, platform, /*can_accumulate=*/true, /*can_share=*/true);
}

MemoryPlan plan_memory(const ModelConfig& model, const ModelShape& trained,
                       const Footprint& footprint, const Layout& layout, const JobSpec& job,
                       int64_t micro_batch_tokens, const Platform& platform, bool can_accumulate,
                       bool can_share) {
  MemoryPlan plan = plan_state(trained, footprint, layout, job, platform);

  const ShardPolicy& policy = layout.policy;
  const int64_t tokens = divide_up(micro_batch_tokens, layout.mesh.context);
  const int64_t tile = policy.tile_tokens_on(platform.is_gpu());
  const MicroBatchLoad load{tokens, tile == 0 ? tokens : tile,
                            can_share && job.batch.shares_prefixes, platform.is_gpu()};
  if (policy.offload_activations) {
    const int64_t unreached = std::max<int64_t>(footprint.first_trained_stage - 1, 0);
    const int64_t layers = policy.recomputed_of(std::ssize(model.blocks)) - unreached;
    (platform.is_gpu() ? plan.host : plan.disk) +=
        std::max<int64_t>(layers, 0) * tokens * model.hidden_size * element_bytes(policy.compute);
  }

  // The two peak at different moments, so buffers count for what they add to the activations' peak.
  int64_t passing = plan.buffers;
  // A GPU's allocator keeps blocks by size, so it is not trusted to hand one's memory to the other.
  const bool borrows = !can_accumulate && !platform.is_gpu();
  for (const Moment& moment : fullest_moments(model, layout, footprint, load)) {
    const int64_t activations = moment.activations - (borrows ? moment.unreached : 0);
    plan.activations = std::max(plan.activations, activations);
    passing = std::max(passing, activations + moment.buffers);
  }
  plan.buffers = passing - plan.activations;
  return plan;
}

bool can_accumulate(const ExampleCosts& costs, int64_t global_batch, int64_t teams,
                    int64_t micro_batch_tokens) {
  return costs.of(divide_up(global_batch, teams)) > micro_batch_tokens;
}

int64_t micro_batches_per_update(const ExampleCosts& costs, int64_t global_batch, int64_t teams,
                                 int64_t micro_batch_tokens) {
  return static_cast<int64_t>(std::ceil(costs.mean * static_cast<double>(global_batch) /
                                        static_cast<double>(micro_batch_tokens * teams)));
}

}  // namespace xlaunch
