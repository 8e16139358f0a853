#include "runtime/resolve/generation_plan.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/plan/cache_plan.h"
#include "runtime/job/plan/frozen_plan.h"
#include "runtime/resolve/precision.h"

namespace xlaunch {

GenerationPlan plan_generation(const Situation& given, int64_t longest) {
  const JobSpec& job = given.job;
  const Hardware& hardware = given.machine.hardware;
  const Platform platform = given.machine.platform();
  GenerationPlan plan{.batch_tokens = std::max<int64_t>(platform.is_gpu() ? 8192 : 1024, longest)};
  // Returns what a rank then takes without the cache.
  const auto lay_out = [&](Strategy strategy) {
    plan.layout =
        make_layout(job.layout, strategy, choose_precision(given), given.machine.world_size);
    return frozen_model_bytes(given.model, job.adapter, plan.layout, platform) +
           walk_bytes(given.model, plan.layout,
                      divide_up(plan.batch_tokens, plan.layout.mesh.context),
                      most_samples_at_once(platform.is_gpu()), platform);
  };

  const Strategy whole = job.layout.shard ? Strategy::zero1 : Strategy::ddp;
  int64_t needed =
      lay_out(job.layout.strategy.value_or(job.layout.offload_param ? Strategy::zero3 : whole));
  if (needed > hardware.memory_bytes && !job.layout.strategy) needed = lay_out(Strategy::zero3);
  if (needed > hardware.memory_bytes && !job.layout.skip_memory_check) {
    refuse(
        "{} needs {} on a rank under {}, and {} is free; use more devices with --tp_size or "
        "--strategy zero3, or add --skip_memory_check",
        job.model.name_or_path, format_bytes(needed), describe(plan.layout),
        format_bytes(hardware.memory_bytes));
  }
  // The rest is for the plan's error and, on a host, for other programs.
  const int64_t spare = hardware.spendable_bytes.value_or(hardware.memory_bytes) - needed;
  plan.cache_bytes = std::max<int64_t>(platform.is_gpu() ? spare / 4 * 3 : spare / 2, 0);
  return plan;
}

}  // namespace xlaunch
