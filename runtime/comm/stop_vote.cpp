#include "runtime/comm/stop_vote.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <utility>

namespace xlaunch {

namespace {

constexpr double seconds_per_vote = 0.5;
constexpr double most_stages_per_vote = 64;
// A longer stage would put off the stop by too much.
constexpr double most_seconds_until_count = 1;

}  // namespace

bool StopVote::says_stop(bool wants_stop) {
  if (count()) return true;
  if (++stages_since_vote_ < stages_per_vote_) return false;
  cast(wants_stop);
  return counts_at_once_ && count();
}

void StopVote::cast(bool wants_stop) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(last_vote_, now);
  const auto stages = static_cast<double>(std::exchange(stages_since_vote_, 0));
  ballot_ = at::tensor({wants_stop ? 1.0 : 0.0, elapsed.count() / stages}, at::kDouble);
  collecting_ = group_.all_reduce(ballot_, Reduction::max);
}

bool StopVote::count() {
  if (!ballot_.defined()) return false;
  collecting_.wait();
  const at::Tensor ballot = std::exchange(ballot_, {});
  const double* agreed = ballot.const_data_ptr<double>();
  // The pace is the slowest rank's, so all ranks hold the next vote at the same stage.
  const double seconds_per_stage = std::max(agreed[1], 1e-6);
  const double most = std::min(2.0 * static_cast<double>(stages_per_vote_), most_stages_per_vote);
  stages_per_vote_ =
      static_cast<int64_t>(std::clamp(seconds_per_vote / seconds_per_stage, 1.0, most));
  counts_at_once_ = seconds_per_stage > most_seconds_until_count;
  return agreed[0] != 0;
}

}  // namespace xlaunch
