#include "runtime/train/cadence.h"

#include <cmath>

namespace xlaunch {

namespace {

// The longest round interval, up to transformers' 500, that gives a curve of fifty points.
double usual_logging_steps(int64_t total_steps) {
  for (const int64_t steps : {500, 250, 100, 50, 20, 10, 5, 2}) {
    if (total_steps >= 50 * steps) return static_cast<double>(steps);
  }
  return 1;
}

}  // namespace

bool Cadence::is_due(const Interval& interval) const {
  if (interval.unit == Interval::Every::epoch) return ends_epoch;
  const double every = interval.steps < 1
                           ? std::ceil(interval.steps * static_cast<double>(total_steps))
                           : interval.steps;
  return interval.unit == Interval::Every::steps && step % static_cast<int64_t>(every) == 0;
}

bool Cadence::evaluates() const {
  const double done =
      output.evaluation.unit == Interval::Every::epoch ? epochs_done : static_cast<double>(step);
  return (is_due(output.evaluation) && done >= output.eval_delay) || step == total_steps;
}

bool Cadence::logs(bool has_evaluated) const {
  Interval logging = output.logging;
  if (logging.unit == Interval::Every::never) return false;
  if (logging.steps == 0) logging.steps = usual_logging_steps(total_steps);
  return is_due(logging) || has_evaluated || step == total_steps ||
         (step == 1 && output.log_first_step);
}

bool Cadence::saves(bool ends_run) const {
  const bool at_intervals =
      output.saving.unit == Interval::Every::steps || output.saving.unit == Interval::Every::epoch;
  return is_due(output.saving) || (at_intervals && ends_run);
}

}  // namespace xlaunch
