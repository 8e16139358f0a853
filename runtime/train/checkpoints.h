#pragma once

#include <filesystem>
#include <future>
#include <optional>
#include <vector>

#include "runtime/learner/learner.h"
#include "runtime/train/folder_lock.h"

namespace xlaunch {

// The checkpoints in one output folder: saves them, and removes old ones beyond a limit.
//
// An old checkpoint goes only once a newer one is whole and its weights have given a finite loss.
// So the update that ruins a run never costs the last good checkpoint.
class Checkpoints {
 public:
  // Of `job`, it uses save_total_limit.
  Checkpoints(FolderLock& lock, const JobSpec& job, Learner& learner);

  // Collective. Takes note of the checkpoint that the learner was restored from, if it lies in the
  // folder.
  void adopt(const Checkpoint& checkpoint);
  // Or of the newest that the folder has of the run so far.
  void adopt(int64_t step, std::optional<int64_t> best_step);
  // Collective. Starts a save, unless this step is saved already. `best_step` is never removed.
  // An interim checkpoint stays only until there is a newer one, and counts against no limit.
  void save(Manifest manifest, const Companions& companions = {},
            std::optional<int64_t> best_step = {}, bool is_interim = false);
  // Says that the weights of every save so far were sound, and removes what that makes spare.
  void confirm();
  // Waits for the save and the removals in progress.
  void finish();

 private:
  void prune();

  FolderLock& lock_;
  int64_t limit_;
  Learner& learner_;
  // As of the newest save: a better step that is not yet saved cannot stand in for it.
  std::optional<int64_t> best_step_;
  // The steps of the newest checkpoint that is begun, that is known to be sound, and that has had
  // its elders pruned.
  int64_t saved_ = -1;
  int64_t confirmed_ = -1;
  int64_t pruned_ = -1;
  bool is_interim_ = false;
  std::future<void> pruning_;
};

}  // namespace xlaunch
