#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/plan/job_request.h"

namespace xlaunch {

// A way to make a job fit. The job's own command has been planned with these flags, and fits.
struct Advice {
  std::string how;  // completes "It would fit ..."
  std::string flags;
  bool changes_result = false;
  int64_t nodes = 1;
  int64_t memory_bytes = 0;
};

// The ways for a job that does not fit. Those on the hardware at hand come first, and of them those
// that keep the result.
std::vector<Advice> advise(const Plan& plan, const JobRequest& request);

// These refuse a job that does not fit the memory, or whose model does not fit the disk, unless it
// says skip_memory_check.
void require_fit(const Plan& plan, const JobRequest& request);
void require_disk(const Plan& plan);

}  // namespace xlaunch
