#pragma once

#include <cstdint>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// Says what the job's intervals ask for after the update that has just been made.
struct Cadence {
  const OutputSpec& output;
  int64_t step = 0;
  int64_t total_steps = 0;
  double epochs_done = 0;
  bool ends_epoch = false;

  // The last step always does.
  bool evaluates() const;
  bool logs(bool has_evaluated) const;
  bool saves(bool ends_run) const;

 private:
  bool is_due(const Interval& interval) const;
};

}  // namespace xlaunch
