#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/telemetry/history.h"
#include "runtime/telemetry/slow_ranks.h"
#include "runtime/telemetry/tensorboard.h"
#include "runtime/train/metrics.h"

namespace xlaunch {

class Setup;
struct WorkerEnv;

// What rank 0 keeps of a run for those who watch it: the history, and TensorBoard's events. A
// failure to write them is announced and does not end the training.
class Recorder {
 public:
  using Say = std::function<void(std::string_view)>;

  // `hosts` are by rank.
  Recorder(const Setup& setup, const WorkerEnv& env, std::vector<std::string> hosts, int64_t step,
           int64_t total_steps, Say say);

  void add(const Sample& sample);
  void add(const Metrics& metrics);
  void finish(std::string_view status);

 private:
  void name_slow_rank(const SlowRank& slow);
  void attempt(const char* what, const std::function<void()>& write);

  Start start_;
  const FolderOwner& owner_;
  Say say_;
  std::optional<History> history_;
  std::optional<EventFile> events_;
  SlowRankFinder slow_ranks_;
  std::set<int64_t> named_ranks_;
  std::set<std::string_view> failed_;
};

}  // namespace xlaunch
