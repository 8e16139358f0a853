// The other ways to run a planned job.

#include <set>

#include "launcher/plan/plan.h"
#include "runtime/job/plan/fitting.h"

namespace xlaunch {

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

}  // namespace xlaunch
