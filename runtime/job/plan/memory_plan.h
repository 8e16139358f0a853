#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/job/model/model_config.h"
#include "runtime/job/plan/batches.h"
#include "runtime/job/plan/footprint.h"
#include "runtime/job/plan/layout.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// The peak bytes of the fullest rank. On a CPU the device and the host are one memory, so
// offloaded state stays in the device's parts.
struct MemoryPlan {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  // master weights and moments
  int64_t activations = 0;
  int64_t buffers = 0;  // gathered layers, their whole gradients, and what ranks exchange through
  int64_t runtime = 0;  // LibTorch's code and the allocator's slack; CUDA's and NCCL's own
  int64_t cache = 0;    // what generation keeps of the tokens so far
  int64_t others = 0;   // the frozen models beside the trained one: a teacher, rewards, a reference
  int64_t host = 0;     // beside a GPU, and no part of the total
  int64_t disk = 0;     // the activations that a CPU offloads, likewise

  int64_t total() const {
    return weights + gradients + optimizer + activations + buffers + runtime + cache + others;
  }
  std::vector<std::pair<std::string, int64_t>> parts() const {
    std::vector<std::pair<std::string, int64_t>> all{
        {"weights", weights},         {"gradients", gradients}, {"optimizer", optimizer},
        {"activations", activations}, {"buffers", buffers},     {"runtime", runtime}};
    if (cache > 0) all.emplace_back("cache", cache);
    if (others > 0) all.emplace_back("other models", others);
    return all;
  }
};

// What a rank holds whatever the model computes. Its buffers are those of the optimizer.
MemoryPlan plan_state(const ModelShape& model, const Footprint& footprint, const Layout& layout,
                      const JobSpec& job, const Platform& platform);

// Of `job`, it uses the optimizer and the adapter. `micro_batch_tokens` are those of a whole team.
MemoryPlan plan_memory(const ModelConfig& model, const Layout& layout, const JobSpec& job,
                       int64_t micro_batch_tokens, const Platform& platform = {});
// The same from the model's training shape and footprint, which take the longest to work out.
MemoryPlan plan_memory(const ModelConfig& model, const ModelShape& trained,
                       const Footprint& footprint, const Layout& layout, const JobSpec& job,
                       int64_t micro_batch_tokens, const Platform& platform, bool can_accumulate,
                       bool can_share);

// Whether any update can need a second micro-batch, however long its examples happen to be.
bool can_accumulate(const ExampleCosts& costs, int64_t global_batch, int64_t teams,
                    int64_t micro_batch_tokens);

// About how many micro-batches a rank runs for an update.
int64_t micro_batches_per_update(const ExampleCosts& costs, int64_t global_batch, int64_t teams,
                                 int64_t micro_batch_tokens);

}  // namespace xlaunch
