#pragma once

#include <string>

#include "launcher/plan/job_request.h"

namespace xlaunch {

// For a job that is to resume and names no model and no data: puts the settings of the run that it
// resumes beneath those given. Refuses it if there is no such run.
void adopt_stored_settings(JobSettings& given);

// A command line of `train`, which a scheduler may run again long after its files were edited.
class Submission {
 public:
  // `flags` stood before the command's name, and `arguments` after it.
  Submission(Settings flags, Arguments arguments);

  // The job as it is given now or, after a restart by the scheduler, as it was first given.
  JobRequest read() const;
  // Lets a restart find the folder, whatever the recipe says by then.
  void note_folder(const LaunchOptions& launch, const std::string& output) const;
  // Of the working folder and the arguments that are not the launcher's.
  const std::string& digest() const { return digest_; }

 private:
  bool restore(JobRequest& request) const;

  Settings flags_;
  Arguments arguments_;
  std::string digest_;
};

}  // namespace xlaunch
