#include "runtime/script/script_plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/plan/spread_experts.h"

namespace xlaunch {
namespace {

// The share of the memory that a layout may fill. The script chooses its batches itself, so room is
// left for longer ones than it has shown, and more room if it has shown none.
constexpr double share_with_activations = 0.85;
constexpr double share_without_activations = 0.5;

// What lies outside the blocks is gathered throughout. Beside it, a block works while the next is
// gathered and the last is reduced.
MemoryPlan plan_own_forward(const ScriptPlan& plan, const Layout& layout) {
  const Footprint footprint(plan.shape, layout, plan.machine.platform);
  MemoryPlan memory = plan_state(plan.shape, footprint, layout, plan.job, plan.machine.platform);
  int64_t block = 0;
  for (size_t index = 1; index + 1 < footprint.stages.size(); ++index) {
    block = std::max(block, footprint.stages[index].weights + footprint.stages[index].gradients);
  }
  memory.buffers = footprint.stages[0].weights + footprint.stages[0].gradients + 2 * block;
  memory.activations = plan.module.tokens * plan.module.token_bytes();
  return memory;
}

MemoryPlan plan_layout(const ScriptPlan& plan, const Layout& layout) {
  if (!plan.module.native) return plan_own_forward(plan, layout);
  return plan_memory(*plan.module.native, layout, plan.job, plan.module.tokens,
                     plan.machine.platform);
}

// Fastest first. ZeRO-2 is as fast as ZeRO-1 with one micro-batch, and reduces for each further
// one.
std::vector<LayoutSpec> layouts_to_try(const ScriptPlan& plan) {
  LayoutSpec spec = plan.job.layout;
  if (spec.strategy) return {spec};
  std::vector<LayoutSpec> specs;
  for (const Strategy strategy : {Strategy::zero1, Strategy::zero2, Strategy::zero3}) {
    spec.strategy = strategy;
    const bool is_worth_it = strategy != Strategy::zero1 || plan.module.accumulates;
    if (is_worth_it && (strategy == Strategy::zero3 || !spec.offload_param)) specs.push_back(spec);
  }
  return specs;
}

void require_whole_layers(const ScriptPlan& plan) {
  const LayoutSpec& spec = plan.job.layout;
  if (spec.tensor == 1 && spec.expert == 1) return;
  refuse(
      "{} splits native blocks, and {} runs its own Python forward because {}; leave it out, and "
      "divide the memory with --strategy zero3",
      plan.job.settings.describe(spec.tensor > 1 ? "tp_size" : "ep_size"), plan.module.name,
      plan.module.why_not_native);
}

void require_room(const ScriptPlan& plan) {
  const int64_t least = plan.memory.total() - plan.memory.activations;
  if (least <= plan.machine.memory_bytes || plan.job.layout.skip_memory_check) return;
  const ShardPolicy& policy = plan.layout.policy;
  const char* remedy = plan.layout.strategy != Strategy::zero3 ? "--strategy zero3"
                       : plan.machine.platform.is_gpu() && !policy.offload_optimizer
                           ? "--offload_optimizer cpu"
                           : "more ranks or an adapter";
  refuse(
      "{} under {} needs {} on each rank before any activations, and {} is free; use {}, or "
      "--skip_memory_check if its optimizer keeps less than AdamW",
      plan.module.name, describe(plan.layout), format_bytes(least),
      format_bytes(plan.machine.memory_bytes), remedy);
}

}  // namespace

ScriptPlan::ScriptPlan(ModuleOutline outline, JobSpec spec, const ScriptMachine& given)
    : module(std::move(outline)),
      job(std::move(spec)),
      machine(given),
      shape(module.native ? decoder_shape(*module.native) : module.shape()) {
  // The script's optimizer is not known yet, and AdamW's state is as large as any usual one's.
  job.optimizer = {};
  job.layout.reduces_in_fp32 = true;
  job.layout.recompute = module.recomputes |= job.layout.recompute;
  DType compute = DType::fp32;
  if (module.native) {
    check_split_sizes(*module.native, job.layout);
    compute = module.autocast.value_or(*module.tensors.front().dtype);
  } else if (!shape.units.empty()) {
    require_whole_layers(*this);
  } else {
    // A model that is only read, such as a reference, is sharded over all ranks.
    job.layout.tensor = job.layout.expert = 1;
    job.layout.replicate = job.layout.shard = std::nullopt;
  }

  const double room = static_cast<double>(machine.memory_bytes) *
                      (module.tokens > 0 ? share_with_activations : share_without_activations);
  const auto fits = [&] { return static_cast<double>(memory.total()) <= room; };
  for (const LayoutSpec& tried : layouts_to_try(*this)) {
    layout = make_layout(tried, *tried.strategy, compute, machine.world_size);
    memory = plan_layout(*this, layout);
    if (fits()) break;
  }
  require_room(*this);
  // As in `xlaunch train`, memory that is left over goes to activations that need not be remade.
  Layout keeping = layout;
  keeping.policy.remake = false;
  const MemoryPlan kept = plan_layout(*this, keeping);
  if (module.tokens > 0 && !job.layout.remake && static_cast<double>(kept.total()) <= room / 2) {
    layout = keeping;
    memory = kept;
    keep_logits_within(room / 2);
  }
}

// A script's loss tells the weight of each target only after all are scored, so the logits that are
// not kept are made twice.
void ScriptPlan::keep_logits_within(double room) {
  if (!module.native) return;
  const int64_t each =
      module.native->vocab_size * element_bytes(layout.policy.compute) / layout.mesh.tensor;
  const int64_t chunk = std::min(module.tokens, head_chunk_tokens(machine.platform.is_gpu()));
  const int64_t more = (module.tokens - chunk) * each;
  if (static_cast<double>(memory.total() + more) > room) return;
  memory.activations += more;
  kept_logits = module.tokens;
}

std::string ScriptPlan::describe() const {
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : memory.parts()) {
    if (bytes > 0) parts.push_back(fmt::format("{} {}", name, format_bytes(bytes)));
  }
  const std::string tokens = module.tokens > 0
                                 ? fmt::format("for {} tokens at a time", module.tokens)
                                 : std::string("before its activations");
  return fmt::format("plan for {}: {} on {} rank(s); {}, a rank needs about {} of {} ({})",
                     module.name, xlaunch::describe(layout), machine.world_size, tokens,
                     format_bytes(memory.total()), format_bytes(machine.memory_bytes),
                     fmt::join(parts, ", "));
}

std::map<std::string, std::vector<int64_t>> ScriptPlan::groups() const {
  constexpr Sharding experts = Sharding().for_experts();
  std::map<std::string, std::vector<int64_t>> all;
  for (const Axes axes :
       {Axes(Axis::replicate), Axes(Axis::shard), Axes(Axis::tensor), Axes(Axis::expert),
        experts.sharded, experts.replicated, Axes().others()}) {
    if (layout.mesh.size(axes) == 1) continue;
    for (int64_t rank = 0; rank < machine.world_size; ++rank) {
      if (layout.mesh.index(axes, rank) != 0) continue;
      const std::vector<int64_t> ranks = layout.mesh.ranks_along(axes, rank);
      all[group_key(ranks, axes)] = ranks;
    }
  }
  return all;
}

std::string group_key(const std::vector<int64_t>& ranks, Axes axes) {
  return fmt::format("{}{}", axes == Axis::expert ? "experts " : "", fmt::join(ranks, ","));
}

}  // namespace xlaunch
