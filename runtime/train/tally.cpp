#include "runtime/train/tally.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <span>

#include "env/machine/machine.h"
#include "env/machine/nvml.h"
#include "runtime/gpu/gpu.h"
#include "runtime/telemetry/timeline.h"

namespace xlaunch {

namespace {

constexpr double seconds_per_sample = 1;
constexpr double most_updates_per_sample = 1024;

// A RankSample as numbers, none of which is negative.
constexpr size_t numbers_per_rank = 5 + activities.size();

void pack(const RankSample& rank, std::span<double> numbers) {
  auto next = numbers.begin();
  *next++ = rank.tokens;
  *next++ = rank.utilization.value_or(-1) + 1;
  for (const int64_t bytes : {rank.host_bytes, rank.peak_host_bytes, rank.peak_device_bytes}) {
    *next++ = static_cast<double>(bytes);
  }
  for (const Activity activity : activities) *next++ = rank.seconds[activity];
}

RankSample unpack(std::span<const double> numbers) {
  auto next = numbers.begin();
  RankSample rank{.tokens = *next++};
  if (const double raised = *next++; raised > 0) rank.utilization = raised - 1;
  for (int64_t* bytes : {&rank.host_bytes, &rank.peak_host_bytes, &rank.peak_device_bytes}) {
    *bytes = static_cast<int64_t>(*next++);
  }
  for (const Activity activity : activities) rank.seconds[activity] = *next++;
  return rank;
}

double cpu_seconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

}  // namespace

Tally::Tally(Agent::Core& agent)
    : agent_(agent), last_seconds_(Timeline::steady_seconds()), last_cpu_seconds_(cpu_seconds()) {}

std::optional<Sample> Tally::add(const Step& step, const Times& times) {
  const double now = Timeline::steady_seconds();
  open_.extend({.step = step.step,
                .learning_rate = step.learning_rate,
                .updates = 1,
                .seconds = now - std::exchange(last_seconds_, now),
                .tokens = static_cast<double>(step.tokens),
                .loss = step.loss});
  own_.tokens += static_cast<double>(step.own_tokens);
  own_.seconds += times;
  seconds_in_collectives_.push_back(times[Activity::communication]);
  return open_.updates >= updates_per_sample_ ? flush() : std::nullopt;
}

RankSample Tally::measure_own() {
  RankSample own = std::exchange(own_, {});
  own.host_bytes = resident_memory_bytes();
  own.peak_host_bytes = std::max(peak_memory_bytes(), own.host_bytes);
  if (agent_.device().is_cuda()) {
    const gpu::Card card = gpu::card();
    own.peak_device_bytes = card.peak_bytes;
    own.utilization = gpu_utilization(card.uuid);
  } else {
    const double used = cpu_seconds();
    own.utilization = std::min(
        (used - std::exchange(last_cpu_seconds_, used)) / open_.seconds / at::get_num_threads(),
        1.0);
  }
  return own;
}

std::optional<Sample> Tally::flush() {
  if (open_.updates == 0) return std::nullopt;
  Group& world = agent_.control();
  // Taking the largest gathers each rank's row, finds the least of each update's negated time in
  // collectives, and agrees on the length of the sample.
  const size_t table_size = world.size() * numbers_per_rank;
  std::vector<double> numbers(table_size);
  pack(measure_own(), std::span(numbers).subspan(world.rank() * numbers_per_rank));
  for (const double seconds : std::exchange(seconds_in_collectives_, {})) {
    numbers.push_back(-seconds);
  }
  numbers.push_back(open_.seconds);
  numbers = world.reduce_numbers(std::move(numbers), Reduction::max);

  Sample sample = std::exchange(open_, {});
  sample.time = seconds_since_epoch();
  // The rank that spent least in an update's collectives came to them last. What another spent
  // beyond that, it waited.
  const double least = -std::accumulate(numbers.begin() + table_size, numbers.end() - 1, 0.0);
  for (size_t row = 0; row < table_size; row += numbers_per_rank) {
    Times& seconds = sample.ranks.emplace_back(unpack(std::span(numbers).subspan(row))).seconds;
    const double waited = std::max(seconds[Activity::communication] - least, 0.0);
    seconds[Activity::communication] -= waited;
    seconds[Activity::waiting] += waited;
  }
  const auto updates = static_cast<double>(sample.updates);
  updates_per_sample_ = static_cast<int64_t>(
      std::clamp(std::ceil(updates * seconds_per_sample / std::max(numbers.back(), 1e-6)), 1.0,
                 std::min(2 * updates, most_updates_per_sample)));
  return sample;
}

}  // namespace xlaunch
