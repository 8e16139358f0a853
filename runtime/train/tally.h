#pragma once

#include <optional>
#include <vector>

#include "runtime/agent/core.h"
#include "runtime/telemetry/sample.h"

namespace xlaunch {

// Adds up this rank's updates, and about once a second shares them with all ranks in one small
// collective on the host.
class Tally {
 public:
  // What is known of an update once it is done.
  struct Step {
    int64_t step = 0;
    double loss = 0;
    double learning_rate = 0;
    int64_t tokens = 0;
    int64_t own_tokens = 0;
  };

  explicit Tally(Agent::Core& agent);

  // Collective. `times` is this rank's since the update before.
  std::optional<Sample> add(const Step& step, const Times& times);
  // Collective. The updates that no sample has held yet, if there are any.
  std::optional<Sample> flush();

 private:
  RankSample measure_own();

  Agent::Core& agent_;
  // All but the ranks.
  Sample open_;
  RankSample own_;
  // Of each update.
  std::vector<double> seconds_in_collectives_;
  int64_t updates_per_sample_ = 1;
  double last_seconds_;
  double last_cpu_seconds_;
};

}  // namespace xlaunch
