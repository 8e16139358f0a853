#include "runtime/telemetry/sample.h"

#include <algorithm>
#include <cmath>

namespace xlaunch {

namespace {

// Leaves out what is unknown.
double weighted_mean(double first, double first_weight, double second, double second_weight) {
  if (!std::isfinite(first) || first_weight <= 0) return second;
  if (!std::isfinite(second)) return first;
  return (first * first_weight + second * second_weight) / (first_weight + second_weight);
}

}  // namespace

void Sample::extend(const Sample& later) {
  ranks.resize(std::max(ranks.size(), later.ranks.size()));
  for (size_t rank = 0; rank < later.ranks.size(); ++rank) {
    RankSample& own = ranks[rank];
    const RankSample& next = later.ranks[rank];
    own.tokens += next.tokens;
    own.seconds += next.seconds;
    if (next.utilization) {
      own.utilization = weighted_mean(own.utilization.value_or(unknown), seconds, *next.utilization,
                                      later.seconds);
    }
    own.host_bytes = next.host_bytes;
    own.peak_host_bytes = std::max(own.peak_host_bytes, next.peak_host_bytes);
    own.peak_device_bytes = std::max(own.peak_device_bytes, next.peak_device_bytes);
  }
  loss = weighted_mean(loss, static_cast<double>(updates), later.loss,
                       static_cast<double>(later.updates));
  step = later.step;
  time = later.time;
  learning_rate = later.learning_rate;
  updates += later.updates;
  seconds += later.seconds;
  tokens += later.tokens;
}

Times Sample::times() const {
  Times sum;
  for (const RankSample& rank : ranks) sum += rank.seconds;
  return sum;
}

}  // namespace xlaunch
