// The other ways to run a planned job.

#include <fmt/ranges.h>

#include <set>

#include "env/error.h"
#include "env/text.h"
#include "launcher/plan/plan.h"
#include "runtime/spec/fitting.h"

namespace xlaunch {
namespace {

constexpr int64_t most_suggested_ranks = 1024;

std::optional<std::vector<std::string>> flags_to_fit(const Plan& plan, int64_t world_size) {
  const Situation& situation = plan.situation;
  const Misfit misfit{.given = situation.job.layout,
                      .chosen = plan.chosen.layout,
                      .micro_batch_tokens = plan.demand.micro_batch_tokens,
                      .longest_example = situation.size_of_data().longest,
                      .processor = situation.hardware.processor,
                      .host_is_short = plan.chosen.host_shortfall > 0};
  return fewest_flags(
      situation.model, misfit, world_size,
      [&](const Layout& layout, int64_t tokens) { return evaluate(plan, layout, tokens).fits; });
}

}  // namespace

std::vector<Candidate> other_layouts(const Plan& plan) {
  const Situation& situation = plan.situation;
  std::vector<Candidate> candidates;
  std::set<std::string> seen;
  const auto add = [&](const LayoutSpec& spec) {
    const auto layout = try_layout(situation.model, spec, plan.chosen.layout.policy.compute,
                                   situation.world_size());
    if (!layout) return;
    // Without shards or offload, the strategies are one.
    const bool is_plain = layout->mesh.shard == 1 && !spec.offload_optimizer;
    if ((is_plain && spec.strategy != Strategy::ddp) || !seen.insert(describe(*layout)).second) {
      return;
    }
    candidates.push_back(evaluate(plan, *layout));
  };
  seen.insert(describe(plan.chosen.layout));

  LayoutSpec spec = situation.job.layout;
  spec.offload_optimizer = spec.offload_param = false;
  for (const bool recompute : {false, true}) {
    for (const Strategy strategy : all_strategies) {
      spec.strategy = strategy;
      spec.recompute = recompute;
      add(spec);
    }
  }
  if (situation.hardware.processor == Processor::gpu) {
    LayoutSpec offloaded = spec;
    offloaded.offload_optimizer = true;
    add(offloaded);
    offloaded.offload_param = true;
    add(offloaded);
  }
  for (spec.tensor *= 2; spec.tensor <= situation.local_workers; spec.tensor *= 2) {
    spec.strategy = spec.tensor == situation.world_size() ? Strategy::ddp : Strategy::zero3;
    add(spec);
  }
  return candidates;
}

std::optional<std::string> nearest_fit(const Plan& plan) {
  const Situation& situation = plan.situation;
  if (const auto flags = flags_to_fit(plan, situation.world_size())) {
    return fmt::format("{}", fmt::join(*flags, " "));
  }
  // More ranks on one CPU only divide the same memory.
  if (situation.hardware.processor == Processor::cpu) return std::nullopt;
  for (int64_t ranks = 2 * situation.world_size(); ranks <= most_suggested_ranks; ranks *= 2) {
    // Each rank keeps its share of the host, so these stand for more nodes.
    auto flags = flags_to_fit(plan, ranks);
    if (!flags) continue;
    flags->push_back(
        fmt::format("--num_processes {} --global_batch_size {}", ranks, plan.global_batch));
    return fmt::format("{}", fmt::join(*flags, " "));
  }
  return std::nullopt;
}

void require_fit(const Plan& plan) {
  if (plan.chosen.fits || plan.situation.job.layout.skip_memory_check) return;
  const auto flags = nearest_fit(plan);
  const Hardware& hardware = plan.situation.hardware;
  const MemoryPlan& memory = plan.chosen.memory;
  const bool of_host = memory.total() <= hardware.memory_bytes;
  refuse("each rank needs {}{} with {}, and has {}; {}, or --skip_memory_check to start anyway",
         format_bytes(static_cast<double>(of_host ? memory.host : memory.total())),
         of_host ? " of the host's memory" : "", describe(plan.chosen.layout),
         format_bytes(static_cast<double>(of_host ? *hardware.host_bytes : hardware.memory_bytes)),
         flags ? fmt::format("add {} to make it fit", *flags)
               : "no layout fits here, so use a smaller model, more nodes");
}

}  // namespace xlaunch
