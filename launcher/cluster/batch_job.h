#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "env/process/spawn.h"
#include "launcher/cluster/sbatch_options.h"

namespace xlaunch {

// An xlaunch command as a Slurm batch job.
class BatchJob {
 public:
  // `command` is what follows "xlaunch". With `checkpoints`, the folder of a command that resumes
  // by itself, the job is requeued.
  BatchJob(SbatchOptions options, Arguments command, const Settings& launch_flags,
           std::optional<std::filesystem::path> checkpoints);

  std::string script() const;
  // The options that no #SBATCH line can hold. sbatch gets them only as arguments.
  Arguments unwritten_options() const;
  // Adds `variables` to the job's environment, and calls back with the job's id as soon as there is
  // one. Returns sbatch's status, which under --wait is the job's.
  int submit(Variables variables, const std::function<void(const std::string&)>& on_id) const;

  const SbatchOptions& options() const { return options_; }

 private:
  void arrange_warning(const Settings& launch_flags);

  SbatchOptions options_;
  Arguments command_;
  std::optional<std::filesystem::path> checkpoints_;
};

}  // namespace xlaunch
