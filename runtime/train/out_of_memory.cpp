#include "runtime/train/out_of_memory.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "env/base/text.h"
#include "env/machine/machine.h"
#include "runtime/gpu/gpu.h"
#include "runtime/job/plan/fitting.h"

namespace xlaunch {

namespace {

// The plan has just been wrong, or the card is shared, so the advice leaves a margin.
constexpr double share_to_aim_for = 0.8;

// The flags that bring the planned tensors of `job` under `budget`, if any do. What they offload
// must fit the host: its free memory, and what this job holds there now.
std::optional<Flags> flags_within(const Setup& setup, const JobSpec& job, int64_t budget) {
  const ModelConfig& model = setup.model.config;
  const Misfit misfit{.given = job.layout,
                      .chosen = setup.plan.chosen.layout,
                      .micro_batch_tokens = setup.plan.chosen.micro_batch_tokens,
                      .longest_example = setup.examples.longest(),
                      .processor = Processor::gpu,
                      .trusts_auto = false};
  const int64_t host_budget =
      available_memory_bytes() / setup.plan.situation.machine.platform().ranks_per_node +
      resident_memory_bytes();
  const auto fits = [&](const Layout& layout, int64_t tokens) {
    const MemoryPlan plan =
        plan_memory(model, layout, job, tokens, setup.plan.situation.machine.platform());
    return plan.total() - plan.runtime <= budget &&
           (!layout.policy.offloads() || plan.host <= host_budget);
  };
  return fewest_flags(model, misfit, setup.plan.chosen.layout.mesh.world_size(), fits);
}

std::string advise(const Setup& setup, int64_t budget) {
  if (const auto flags = flags_within(setup, setup.job, budget)) {
    return fmt::format("add {} to make it fit", fmt::join(*flags, " "));
  }
  for (const LighterTraining& lighter : lighter_trainings(setup.job, setup.model.config)) {
    JobSpec job = setup.job;
    job.adapter = lighter.adapter;
    if (const auto flags = flags_within(setup, job, budget)) {
      return fmt::format("no layout fits, but a new run with {} would: {} {}", lighter.name,
                         fmt::join(lighter.flags, " "), fmt::join(*flags, " "));
    }
  }
  return "nothing that was planned fits these GPUs, not even QLoRA; `xlaunch plan` tries others";
}

}  // namespace

void refuse_for_memory(const Setup& setup, int rank) {
  const gpu::Card card = gpu::card();
  const int64_t planned = setup.plan.chosen.memory.total() - setup.plan.chosen.memory.runtime;
  const auto budget = static_cast<double>(std::min(planned, card.tensor_limit_bytes));
  refuse(
      "the {} of rank {} ran out of memory: {} of tensors were planned, and {} were in use, "
      "beside {} for CUDA and other processes; {}",
      card.name, rank, format_bytes(planned), format_bytes(card.peak_tensor_bytes),
      format_bytes(card.peak_bytes - card.peak_tensor_bytes),
      advise(setup, static_cast<int64_t>(budget * share_to_aim_for)));
}

}  // namespace xlaunch
