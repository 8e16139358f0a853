#pragma once

#include "runtime/train/profiler.h"
#include "runtime/train/reporter.h"
#include "runtime/train/tally.h"

namespace xlaunch {

// Measures the training loop on every rank. All methods are collective, and are called while no
// span is open.
class Monitor {
 public:
  // The clock starts here.
  Monitor(Agent::Core& agent, const Setup& setup, Reporter& reporter);

  void before_update(int64_t step) { profiler_.before_update(step); }
  void after_update(const Tally::Step& step);
  // All of this start's updates.
  const Sample& finish();

 private:
  void take(const std::optional<Sample>& sample);

  Reporter& reporter_;
  Timeline timeline_;
  Profiler profiler_;
  Tally tally_;
  Sample whole_;
};

}  // namespace xlaunch
