// What each way to run a job costs, and which way is taken.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "env/base/error.h"
#include "runtime/job/plan/block_activations.h"
#include "runtime/job/plan/footprint.h"
#include "runtime/job/plan/other_models.h"
#include "runtime/job/plan/spread_experts.h"
#include "runtime/resolve/resolve.h"
#include "runtime/resolve/sampling_plan.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

// Bounds on the memory that is spent on speed.
struct SpendingLimits {
  // Of the available memory. The rest is for the plan's error and, on a host, for other programs.
  double share;
  // Larger micro-batches are no faster.
  int64_t tokens;
  // Larger ones than this gain less than it costs to run layers again.
  int64_t ample_tokens;
};

constexpr SpendingLimits on_gpu{0.85, 65536, 8192};
constexpr SpendingLimits on_cpu{0.5, 4096, 1024};

// A larger cache is one more thing that memory is spent on for speed.
SamplingPlan sampling_of(const Plan& plan, const Layout& layout, const MemoryPlan& training) {
  const Hardware& hardware = plan.situation.machine.hardware;
  const SpendingLimits limits = hardware.processor == Processor::gpu ? on_gpu : on_cpu;
  const auto available =
      static_cast<double>(hardware.spendable_bytes.value_or(hardware.memory_bytes));
  return plan_sampling(plan, layout, training, static_cast<int64_t>(limits.share * available));
}

ExampleCosts costs_of(const Plan& plan, const MeshShape& mesh) {
  return plan.situation.example_costs(plan.state.global_batch, mesh.teams());
}

// It does not depend on what the layout recomputes or remakes.
Footprint footprint_of(const Plan& plan, const Layout& layout) {
  return {plan.shape, layout, plan.situation.machine.platform()};
}

MemoryPlan memory_of(const Plan& plan, const Footprint& footprint, const Layout& layout,
                     int64_t micro_batch_tokens) {
  const Situation& given = plan.situation;
  const bool can_share = plan.state.global_batch > 1 || given.job.data.packing ||
                         given.job.objective.kind != ObjectiveKind::sft;
  MemoryPlan memory =
      plan_memory(given.model, plan.shape, footprint, layout, given.job, micro_batch_tokens,
                  given.machine.platform(),
                  can_accumulate(costs_of(plan, layout.mesh), plan.state.global_batch,
                                 layout.mesh.teams(), micro_batch_tokens),
                  can_share);
  add_other_models(memory, given.other_models, layout, micro_batch_tokens,
                   given.machine.platform());
  add_grpo_reference(memory, given.model, given.job, layout, given.machine.platform());
  memory.cache = sampling_of(plan, layout, memory).added_bytes;
  return memory;
}

int64_t sent_bytes(const Plan& plan, const Footprint& footprint, const Candidate& candidate) {
  const ModelConfig& model = plan.situation.model;
  const auto& [strategy, mesh, policy] = candidate.layout;
  const auto others = [](int64_t bytes, int64_t ranks) { return bytes / ranks * (ranks - 1); };
  const int64_t passes = candidate.micro_batches;
  // A balance loss takes all micro-batches but the first forward once more.
  const int64_t surveys = plan.balance_weight > 0 ? passes - 1 : 0;
  const int64_t layers = std::ssize(model.blocks);
  // In a forward pass for each micro-batch and survey, and in the layers that run again.
  const auto in_forwards = [&](int64_t each) {
    return (passes + surveys) * each + passes * each * policy.recomputed_of(layers) / layers;
  };

  int64_t sent = 0;
  for (const Footprint::Portion& part : footprint.portions) {
    // Frozen weights that stay whole are gathered only once, at the start.
    const int64_t weights = part.trained * element_bytes(policy.compute) +
                            (part.policy.transient_weights ? part.frozen : 0);
    const auto gradients = [&](const GradientRoute& route) {
      return part.trained * element_bytes(route.is_narrow ? DType::bf16 : DType::fp32);
    };
    const int64_t gathers = part.policy.transient_weights ? 2 * passes + surveys : 1;
    const int64_t reductions = part.policy.transient_gradients ? passes : 1;
    sent += gathers * others(weights, part.shards) +
            reductions * others(gradients(part.over_shards), part.shards) +
            2 * others(gradients(part.over_replicas) / part.shards, part.replicas);
  }
  // Besides the blocks, the embedding and the head each sum the hidden states once.
  const int64_t sums = in_forwards(footprint.forward_sums) +
                       passes * (footprint.backward_sums + 2 * model.hidden_size);
  // Rows go to their experts and back in either direction, and once more if they are remade.
  const int64_t rows = spread_traffic(model, mesh);
  const int64_t journeys = in_forwards(2 * rows) + passes * (policy.remake ? 3 : 2) * rows;
  int64_t of_heads = 0;
  for (const BlockShape& block : model.blocks) of_heads += team_traffic(block, mesh);
  const int64_t trades = in_forwards(of_heads) + passes * of_heads;
  const int64_t column_bytes =
      divide_up(candidate.micro_batch_tokens, mesh.context) * element_bytes(policy.compute);
  return sent + 2 * others(sums * column_bytes, mesh.tensor) + (journeys + trades) * column_bytes;
}

// How many examples of the greatest length make room for nearly any update's share of one rank.
int64_t rows_for_whole_update(const ExampleCosts& costs, int64_t global_batch, int64_t teams) {
  constexpr double above_the_mean = 1.25;
  const int64_t rows = divide_up(global_batch, teams);
  const double fill = costs.mean * static_cast<double>(rows) / static_cast<double>(costs.of(rows));
  return std::min(
      rows, static_cast<int64_t>(std::ceil(above_the_mean * fill * static_cast<double>(rows))));
}

// The strategies worth trying, fastest first. ZeRO-1 moves as many bytes as DDP and divides the
// update. ZeRO-2 is as fast with one micro-batch, and reduces gradients once for each further one.
// ZeRO-3 also gathers for each.
std::vector<Strategy> strategies_to_try(const Plan& plan, const LayoutSpec& spec) {
  using enum Strategy;
  if (plan.earlier_strategy) return {*plan.earlier_strategy};
  if (spec.offload_param) return {zero3};
  const Situation& given = plan.situation;
  const MeshShape mesh = make_layout(spec, zero1, plan.precision, given.machine.world_size).mesh;
  if (mesh.shard == 1) return spec.offload_optimizer ? std::vector{ddp, zero2} : std::vector{ddp};
  const int64_t micro_batches = micro_batches_per_update(
      costs_of(plan, mesh), plan.state.global_batch, mesh.teams(), plan.least_tokens);
  return micro_batches > 1 ? std::vector{zero1, zero2, zero3} : std::vector{zero2, zero3};
}

// Whether each micro-batch sends weights or gradients over a link that is slow beside a GPU.
bool is_held_up_by_links(const Plan& plan, const Layout& layout) {
  const Machine& machine = plan.situation.machine;
  const bool is_joined_well = machine.hardware.has_nvlink && machine.nodes() == 1;
  return machine.platform().is_gpu() && layout.policy.transient_gradients &&
         (layout.policy.offload_optimizer || layout.policy.offload_param || !is_joined_well);
}

// If none fits, the leanest.
Layout fastest_fit(const Plan& plan, LayoutSpec spec) {
  const JobSettings& settings = plan.situation.job.settings;
  const Machine& machine = plan.situation.machine;
  Layout layout;
  const auto fits_in = [&](double share) {
    return std::ranges::any_of(strategies_to_try(plan, spec), [&](Strategy strategy) {
      layout = make_layout(spec, strategy, plan.precision, machine.world_size);
      const MemoryPlan memory =
          memory_of(plan, footprint_of(plan, layout), layout, plan.least_tokens);
      return static_cast<double>(memory.total()) <=
             share * static_cast<double>(machine.hardware.memory_bytes);
    });
  };
  // A lopsided batch sends one rank more of the spread experts' rows than was planned, so a leaner
  // strategy that leaves room comes first.
  const auto finds_fit = [&] { return (spec.expert > 1 && fits_in(on_gpu.share)) || fits_in(1); };
  // Offloaded activations help only long rows, so they stay only where they make the job fit.
  const auto fits_by_offloading_activations = [&] {
    if (!spec.recompute || settings.has("offload_activations")) return false;
    const Layout without = layout;
    spec.offload_activations = true;
    if (finds_fit() && evaluate(plan, layout, plan.least_tokens).fits) return true;
    spec.offload_activations = false;
    layout = without;
    return false;
  };
  std::vector<std::pair<const char*, bool*>> savings{{"gradient_checkpointing", &spec.recompute}};
  if (machine.platform().is_gpu()) {
    savings.emplace_back("offload_optimizer", &spec.offload_optimizer);
    savings.emplace_back("offload_param", &spec.offload_param);
  }
  if (finds_fit() || fits_by_offloading_activations()) return layout;
  for (const auto& [name, is_on] : savings) {
    if (settings.has(name)) continue;
    *is_on = true;
    if (finds_fit() || fits_by_offloading_activations()) break;
  }
  return layout;
}

}  // namespace

Candidate evaluate(const Plan& plan, const Layout& layout, int64_t micro_batch_tokens) {
  const Situation& situation = plan.situation;
  const Footprint footprint = footprint_of(plan, layout);
  Candidate candidate{.layout = layout,
                      .micro_batch_tokens = micro_batch_tokens,
                      .micro_batches = micro_batches_per_update(
                          costs_of(plan, layout.mesh), plan.state.global_batch, layout.mesh.teams(),
                          micro_batch_tokens),
                      .memory = memory_of(plan, footprint, layout, micro_batch_tokens)};
  candidate.sent_bytes = sent_bytes(plan, footprint, candidate);
  const Hardware& hardware = situation.machine.hardware;
  if (hardware.host_bytes && layout.policy.offloads()) {
    candidate.host_shortfall = std::max<int64_t>(candidate.memory.host - *hardware.host_bytes, 0);
  }
  candidate.fits = candidate.memory.total() <= hardware.memory_bytes &&
                   candidate.host_shortfall == 0 &&
                   situation.machine.has_disk_for(candidate.memory.disk);
  return candidate;
}

Candidate evaluate(const Plan& plan, const Layout& layout) {
  const Situation& given = plan.situation;
  const Hardware& hardware = given.machine.hardware;
  const SpendingLimits limits = hardware.processor == Processor::gpu ? on_gpu : on_cpu;
  const auto available =
      static_cast<double>(hardware.spendable_bytes.value_or(hardware.memory_bytes));
  const Footprint footprint = footprint_of(plan, layout);
  const auto fits_in = [&](double share, const Layout& tried, int64_t tokens) {
    return static_cast<double>(memory_of(plan, footprint, tried, tokens).total()) <=
           share * available;
  };
  const auto can_merge = [&](double share, const Layout& tried, int64_t tokens) {
    return fits_in(share, tried, tokens) &&
           (!tried.policy.offload_activations || evaluate(plan, tried, tokens).fits);
  };
  const auto merged_tokens = [&](const Layout& tried, int64_t most_tokens) {
    if (given.job.batch.micro_batch_tokens) return plan.least_tokens;
    const int64_t teams = layout.mesh.teams();
    const bool deals_as_before = teams == check_mesh(given.job, given.machine.world_size).teams();
    if (plan.earlier_tokens && deals_as_before && can_merge(1, tried, *plan.earlier_tokens)) {
      return *plan.earlier_tokens;
    }
    const ExampleCosts costs = costs_of(plan, layout.mesh);
    const int64_t whole = rows_for_whole_update(costs, plan.state.global_batch, teams);
    // Only sizes that cut the update evenly are tried, each at least a tenth below the last.
    const int64_t most_rows =
        most_tokens * layout.mesh.context / divide_up(costs.of(costs.group), costs.group);
    for (int64_t rows = std::min(whole, most_rows); rows > 0; rows -= divide_up(rows, 10)) {
      rows = divide_up(whole, divide_up(whole, rows));
      if (costs.of(rows) <= plan.least_tokens) break;
      if (can_merge(limits.share, tried, costs.of(rows))) return costs.of(rows);
    }
    return plan.least_tokens;
  };

  Layout spent = layout;
  int64_t tokens = 0;
  if (layout.policy.recompute && !layout.policy.recomputed_layers) {
    tokens = merged_tokens(layout,
                           is_held_up_by_links(plan, layout) ? limits.tokens : limits.ample_tokens);
    const auto counts = std::views::iota(int64_t{0}, std::ssize(given.model.blocks));
    const auto fewest = std::ranges::partition_point(counts, [&](int64_t count) {
      Layout tried = layout;
      tried.policy.recomputed_layers = count;
      return !fits_in(limits.share, tried, tokens);
    });
    if (fewest != counts.end()) spent.policy.recomputed_layers = *fewest;
  }
  // A size that an earlier start chose comes back from both calls.
  tokens = std::max(tokens, merged_tokens(spent, limits.tokens));
  Layout keeping = spent;
  keeping.policy.remake = false;
  const bool keeps = !given.job.layout.remake && fits_in(limits.share, keeping, tokens);
  return evaluate(plan, keeps ? keeping : spent, tokens);
}

SamplingPlan chosen_sampling(const Plan& plan) {
  return sampling_of(plan, plan.chosen.layout, plan.chosen.memory);
}

Layout choose_layout(const Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const Machine& machine = plan.situation.machine;
  check_split_sizes(plan.situation.model, job.layout);
  const LayoutSpec& spec = job.layout;
  const int64_t layers = std::ssize(plan.situation.model.blocks);
  if (spec.recomputed_layers > layers && spec.recomputed_layers != all_layers) {
    refuse("{}: the model has {} layers; use at most that many, or all",
           job.settings.describe("recomputed_layers"), layers);
  }
  if (spec.strategy) return make_layout(spec, *spec.strategy, plan.precision, machine.world_size);
  return fastest_fit(plan, spec);
}

}  // namespace xlaunch
