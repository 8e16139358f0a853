#include "runtime/train/out_of_memory.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "env/text.h"
#include "runtime/gpu/gpu.h"
#include "runtime/spec/fitting.h"

namespace xlaunch {

namespace {

// The plan has just been wrong, or the card is shared, so the advice leaves a margin.
constexpr double share_to_aim_for = 0.8;

// The flags that bring the planned tensors under `budget`, if any do.
std::optional<std::vector<std::string>> flags_within(const Setup& setup, int64_t budget) {
  const ModelConfig& model = setup.model.config;
  const Misfit misfit{.given = setup.job.layout,
                      .chosen = setup.layout,
                      .micro_batch_tokens = setup.micro_batch_tokens,
                      .longest_example = setup.examples.longest(),
                      .processor = Processor::gpu,
                      .trusts_auto = false};
  const auto fits = [&](const Layout& layout, int64_t tokens) {
    const MemoryPlan plan = plan_memory(model, layout, setup.job, tokens, setup.platform);
    return plan.total() - plan.runtime <= budget;
  };
  return fewest_flags(model, misfit, setup.layout.mesh.world_size(), fits);
}

std::string in_units(int64_t bytes) {
  return format_bytes(static_cast<double>(bytes));
}

}  // namespace

void refuse_for_memory(const Setup& setup, int rank) {
  const gpu::Card card = gpu::card();
  const int64_t planned = setup.memory.total() - setup.memory.runtime;
  const auto budget = static_cast<double>(std::min(planned, card.tensor_limit_bytes));
  const auto flags = flags_within(setup, static_cast<int64_t>(budget * share_to_aim_for));
  refuse(
      "the {} of rank {} ran out of memory: {} of tensors were planned, and {} were in use, "
      "beside {} for CUDA and other processes; {}",
      card.name, rank, in_units(planned), in_units(card.peak_tensor_bytes),
      in_units(card.peak_bytes - card.peak_tensor_bytes),
      flags ? fmt::format("add {} to make it fit", fmt::join(*flags, " "))
            : "use more GPUs, a lower --max_length, or LoRA with --load_in_4bit");
}

}  // namespace xlaunch
