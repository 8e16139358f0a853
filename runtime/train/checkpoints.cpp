#include "runtime/train/checkpoints.h"

#include "env/base/file.h"
#include "runtime/folder/drafts.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {

Checkpoints::Checkpoints(FolderLock& lock, const JobSpec& job, Learner& learner)
    : lock_(lock), limit_(job.output.save_limit.value_or(0)), learner_(learner) {}

void Checkpoints::adopt(const Checkpoint& checkpoint) {
  if (is_same_file(checkpoint.folder(), checkpoint_path(lock_.owner().path(), learner_.steps()))) {
    adopt(learner_.steps(), {});
  }
}

void Checkpoints::adopt(int64_t step, std::optional<int64_t> best_step) {
  saved_ = step;
  best_step_ = best_step;
  is_interim_ = !lock_
                     .change([&](const FolderOwner& owner) {
                       return is_interim(checkpoint_path(owner.path(), step)) ? "yes" : "";
                     })
                     .empty();
}

void Checkpoints::save(Manifest manifest, const Companions& companions,
                       std::optional<int64_t> best_step, bool is_interim) {
  if (learner_.steps() == saved_ && (is_interim || !is_interim_)) {
    best_step_ = best_step;
    return;
  }
  // Room is made first, so that the disk never holds more than one beyond the limit.
  finish();
  lock_.renew();
  Companions files = companions;
  if (is_interim) {
    files[interim_file] = "This checkpoint is removed once the run has a newer one.\n";
  }
  learner_.save(lock_.owner(), std::move(manifest), files, /*may_fail=*/is_interim);
  is_interim_ = is_interim;
  saved_ = learner_.steps();
  best_step_ = best_step;
}

void Checkpoints::confirm() {
  confirmed_ = saved_;
  prune();
}

void Checkpoints::finish() {
  learner_.saver().finish();
  prune();
  if (pruning_.valid()) pruning_.get();
}

void Checkpoints::prune() {
  const bool is_whole = learner_.saver().poll() && learner_.saver().problem().empty();
  if (!is_whole || confirmed_ != saved_ || pruned_ == saved_) return;
  pruned_ = saved_;
  if (!lock_.owner().is_held()) return;
  if (pruning_.valid()) pruning_.get();
  // Deleting gigabytes takes long enough to be felt.
  pruning_ = std::async(std::launch::async, [output = lock_.owner().path(), newest = saved_,
                                             limit = limit_, best = best_step_] {
    try {
      remove_interim_checkpoints(output, newest, best);
      if (limit > 0) prune_checkpoints(output, newest, limit, best);
    } catch (const std::runtime_error& error) {
      notice("training goes on with more checkpoints than --save_total_limit: {}", error.what());
    }
  });
}

}  // namespace xlaunch
