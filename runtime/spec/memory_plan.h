#pragma once

#include <cstdint>

#include "runtime/spec/job_spec.h"
#include "runtime/spec/layout.h"
#include "runtime/spec/model_config.h"

namespace xlaunch {

// The head's logits exist for this many tokens at a time.
inline constexpr int64_t head_chunk_tokens = 256;

// The peak bytes of the fullest rank. On a CPU the device and the host are one memory, so
// offloaded state counts too.
struct MemoryPlan {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  // master weights and moments
  int64_t activations = 0;
  int64_t runtime = 0;  // LibTorch's code and the allocator's slack

  int64_t total() const { return weights + gradients + optimizer + activations + runtime; }
};

MemoryPlan plan_memory(const ModelConfig& model, const Layout& layout,
                       const OptimizerSpec& optimizer, int64_t micro_batch_tokens);

// What a job needs from one rank, before its layout is known.
struct Demand {
  DType compute = DType::fp32;
  int64_t world_size = 1;
  int64_t micro_batch_tokens = 0;
  bool accumulates = false;
  int64_t available_bytes = 0;
};

// The strategy that the job names; else the fastest that fits, or failing that the smallest.
Layout choose_layout(const JobSpec& job, const ModelConfig& model, const Demand& demand);

}  // namespace xlaunch
