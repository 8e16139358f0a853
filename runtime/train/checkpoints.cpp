#include "runtime/train/checkpoints.h"

#include "env/file.h"
#include "runtime/checkpoint/retention.h"
#include "runtime/spec/output_folder.h"

namespace xlaunch {

Checkpoints::Checkpoints(fs::path output, const JobSpec& job, Learner& learner, bool is_first_rank)
    : output_(std::move(output)),
      limit_(job.output.save_limit.value_or(0)),
      learner_(learner),
      is_first_rank_(is_first_rank) {}

void Checkpoints::adopt(const Checkpoint& checkpoint, std::optional<int64_t> best_step) {
  std::error_code absent;
  if (!fs::equivalent(checkpoint.folder(), checkpoint_path(output_, learner_.step()), absent)) {
    return;
  }
  saved_ = learner_.step();
  best_step_ = best_step;
}

void Checkpoints::save(Manifest manifest, const Companions& companions,
                       std::optional<int64_t> best_step) {
  if (learner_.step() == saved_) {
    best_step_ = best_step;
    return;
  }
  // Room is made first, so that the disk never holds more than one beyond the limit.
  finish();
  learner_.save(output_, std::move(manifest), companions);
  saved_ = learner_.step();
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
  const bool is_whole = learner_.saver().poll();
  if (!is_first_rank_ || limit_ == 0 || !is_whole || confirmed_ != saved_ || pruned_ == saved_) {
    return;
  }
  if (pruning_.valid()) pruning_.get();
  // Deleting gigabytes takes long enough to be felt.
  pruning_ = std::async(std::launch::async, prune_checkpoints, output_, saved_, limit_, best_step_);
  pruned_ = saved_;
}

}  // namespace xlaunch
