#pragma once

#include <filesystem>
#include <optional>

#include "runtime/job/plan/batches.h"

namespace xlaunch {

// What a resumed job takes over from its checkpoint, as far as a plan depends on it.
struct SavedProgress {
  std::filesystem::path folder;
  int64_t step = 0;
  int64_t global_batch = 0;
  DataPosition position;
};

// From the newest manifest that the job would resume and that can be read. Whether the checkpoint
// is whole and suits the job is left to the workers, who read all of it.
std::optional<SavedProgress> find_saved_progress(const JobSpec& job);

}  // namespace xlaunch
