#pragma once

#include <cstdint>

#include "runtime/resolve/situation.h"

namespace xlaunch {

// How the ranks of `xlaunch generate` and `eval` hold the model, and the bounds of their samplers.
struct GenerationPlan {
  Layout layout;
  int64_t cache_bytes = 0;
  int64_t batch_tokens = 0;
};

// Reads the job, the model and the machine of `given`. The weights stay whole if they fit and the
// job names no strategy. Refuses a model that does not fit, unless the job skips that check.
// `longest` is the most tokens that must run at once.
GenerationPlan plan_generation(const Situation& given, int64_t longest = 0);

}  // namespace xlaunch
