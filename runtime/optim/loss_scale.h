#pragma once

#include <cstdint>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// fp16's loss scale. It moves as torch.amp's does, with DeepSpeed's hysteresis added.
class LossScale {
 public:
  struct State {
    double scale = 1;
    int64_t clean_updates = 0;
    int64_t overflows_tolerated = 0;
  };

  // Other precisions get a fixed scale of 1.
  LossScale(const LossScaleSpec& spec, DType compute);

  double value() const { return state_.scale; }
  // Whether an overflow now can still be answered with a lower scale.
  bool can_fall() const { return is_dynamic_ && state_.scale > spec_.minimum; }
  void record(bool overflowed);

  const State& state() const { return state_; }
  // Only a dynamic scale has anything to restore.
  void restore(const State& state);

 private:
  LossScaleSpec spec_;
  bool is_dynamic_;
  State state_;
};

}  // namespace xlaunch
