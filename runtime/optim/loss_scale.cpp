#include "runtime/optim/loss_scale.h"

#include <algorithm>
#include <cmath>

namespace xlaunch {

LossScale::LossScale(const LossScaleSpec& spec, DType compute)
    : spec_(spec), is_dynamic_(compute == DType::fp16 && spec.fixed == 0) {
  if (compute != DType::fp16) return;
  state_.scale = is_dynamic_ ? std::ldexp(1, static_cast<int>(spec.initial_power)) : spec.fixed;
  state_.overflows_tolerated = spec.hysteresis - 1;
}

void LossScale::record(bool overflowed) {
  if (!is_dynamic_) return;
  if (overflowed) {
    state_.clean_updates = 0;
    if (state_.overflows_tolerated > 0) {
      --state_.overflows_tolerated;
    } else {
      state_.scale = std::max(state_.scale / 2, spec_.minimum);
    }
    return;
  }
  const bool window_is_over = ++state_.clean_updates >= spec_.window;
  if (window_is_over || spec_.consecutive_hysteresis) {
    state_.overflows_tolerated = spec_.hysteresis - 1;
  }
  if (window_is_over) {
    state_.clean_updates = 0;
    state_.scale *= 2;
  }
}

void LossScale::restore(const State& state) {
  if (is_dynamic_) state_ = state;
}

}  // namespace xlaunch
