#pragma once

#include <cstdint>
#include <optional>

#include "runtime/job/plan/fitting.h"

namespace xlaunch {

// What each update consists of.
struct UpdateSize {
  DataSize data;
  int64_t global_batch = 0;
};

// A layout with the size of its micro-batches.
struct Arrangement {
  Layout layout;
  int64_t micro_batch_tokens = 0;
};

// Spends the memory that `layout` leaves over on speed, without changing the update: first on
// running it in fewer, larger micro-batches, then on keeping the activations that would be remade.
// What the job's settings fix stays as it is. So does `earlier_tokens`, the choice from before a
// restart or a resume, if it still fits at all: another would round differently.
Arrangement use_spare_memory(const JobSpec& job, const ModelConfig& model, const Layout& layout,
                             const Demand& demand, const UpdateSize& update,
                             std::optional<int64_t> earlier_tokens = std::nullopt);

}  // namespace xlaunch
