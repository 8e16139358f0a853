#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>

#include "runtime/comm/group.h"

namespace xlaunch {

// Lets all ranks give up an update at the same stage. A vote is held about twice a second, and
// counted a stage later, so that no rank waits for one that is less than a stage behind.
class StopVote {
 public:
  // The group must move host memory.
  explicit StopVote(Group& group) : group_(group) {}

  // Collective, before each stage. The answer is the same on all ranks.
  bool says_stop(bool wants_stop);

 private:
  void cast(bool wants_stop);
  bool count();

  Group& group_;
  // Whether any rank wants to stop, and the slowest's seconds per stage. Defined until counted.
  at::Tensor ballot_;
  Pending collecting_;
  int64_t stages_per_vote_ = 1;
  int64_t stages_since_vote_ = 0;
  bool counts_at_once_ = true;
  std::chrono::steady_clock::time_point last_vote_ = std::chrono::steady_clock::now();
};

}  // namespace xlaunch
