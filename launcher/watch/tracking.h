#pragma once

#include <sys/types.h>

#include <string>

#include "env/base/file.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// The process that takes a job's metrics to its trackers. It only reads the run's folder, so
// nothing that happens to it can touch the training.
class Tracking {
 public:
  // Starts nothing for a job without trackers. Call it before launch().
  Tracking(const JobSpec& job, const std::string& launch_id);

  // Once the job has ended. Waits a limited time for the last lines, and says if any are missing.
  void finish();

 private:
  std::string folder_;
  Descriptor socket_;
  pid_t session_ = 0;
};

}  // namespace xlaunch
