#pragma once

#include <cstdint>
#include <string>

#include "env/worker/vault.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// The job that has ended, as this node last knew it.
struct EndedJob {
  std::string id;
  int64_t attempt = 0;
  int64_t nodes = 1;
};

// Saves the job's newest whole snapshot as an ordinary checkpoint, unless its output folder has one
// as new, and says so. Every node that is left calls this at about the same time. They meet in the
// output folder, since the store that they met in before may be what was lost.
void rescue_snapshot(const Vault& vault, const JobSpec& job, const Inputs& inputs,
                     const EndedJob& ended);

}  // namespace xlaunch
