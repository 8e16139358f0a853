#pragma once

#include <optional>
#include <string>

#include "launcher/plan/job_request.h"

namespace xlaunch {

// A command line of `train`, which a scheduler may run again long after its files were edited.
class Submission {
 public:
  // `flags` are the launch flags, and `arguments` the recipe and the training flags.
  Submission(Settings flags, Arguments arguments);

  // The job as it is given now or, after a restart by the scheduler, as it was first given.
  // Empty, which it says, if the restart leaves this command nothing to do.
  std::optional<JobRequest> read() const;
  // Lets a restart find the folder, whatever the recipe says by then.
  void note_folder(const LaunchOptions& launch, const std::string& output) const;
  // Of the working folder and the arguments that are not the launcher's.
  const std::string& digest() const { return digest_; }

 private:
  enum class Start { first, again, needless };

  Start restore(JobRequest& request) const;

  Settings flags_;
  Arguments arguments_;
  std::string digest_;
};

}  // namespace xlaunch
