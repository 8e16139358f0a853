#pragma once

#include <cstdint>
#include <string>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// How rows of the data become updates. Under GRPO a batch counts completions, and the rows of one
// generation may serve several updates. Under any other objective an update takes its own rows.
struct Pacing {
  // Refuses a generation that holds no whole groups, or no whole updates.
  Pacing(const JobSpec& job, int64_t examples_per_update);

  // From so many rows, which are fewer than `rows` at the end of an epoch.
  int64_t updates_from(int64_t taken) const;

  int64_t global_batch;
  // That are taken from the data at once.
  int64_t rows;
  int64_t examples_per_row = 1;
  // How often each example is learnt from.
  int64_t passes = 1;
};

// The least global batch from `usual` on that holds whole groups, if no setting names a size.
int64_t batch_of_whole_groups(const JobSpec& job, int64_t usual);

// Where the pacing is not what the settings literally say, a sentence about that; or else "".
std::string pacing_remark(const JobSpec& job, int64_t global_batch, int64_t teams);

}  // namespace xlaunch
