#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/watch/measures.h"
#include "runtime/telemetry/faults.h"
#include "runtime/telemetry/records.h"

namespace xlaunch {

// A quantity over the steps of a run, in bounded memory: once there are many values, neighbours are
// joined into points that keep their mean and their extremes.
class Curve {
 public:
  struct Point {
    double step = 0;
    double value = 0;
    double low = 0;
    double high = 0;
    int64_t count = 1;
  };

  static constexpr size_t most_points = 600;

  // Steps rise. A value that is not finite is left out.
  void add(double step, double value);

  const std::vector<Point>& points() const { return points_; }
  bool empty() const { return points_.empty(); }
  int64_t count() const { return count_; }
  // As they were added.
  double first() const { return first_; }
  double last() const { return last_; }

 private:
  std::vector<Point> points_;
  int64_t count_ = 0;
  int64_t count_per_point_ = 1;
  double first_ = 0;
  double last_ = 0;
};

// From one start of the workers to their end.
struct Attempt {
  // A line of the history, without its ranks.
  struct Stretch {
    int64_t step = 0;
    double loss = 0;
    double learning_rate = 0;
    double tokens_per_second = 0;
    double steps_per_second = 0;
    // Of the fullest rank.
    double peak_bytes = 0;
  };

  Start start;
  std::vector<Stretch> stretches;
  Sample whole;
  std::vector<SlowRank> slow_ranks;
  // The summary's status, or empty if the workers did not get to write one.
  std::string ending;
  std::optional<double> end_time;
  // Only of a script, whose samples begin after that step.
  std::optional<double> first_step_time;

  int64_t first_timed_step() const { return start.step + (first_step_time ? 2 : 1); }
  int64_t last_step() const { return whole.updates > 0 ? whole.step : first_timed_step() - 1; }
  double last_time() const {
    return whole.updates > 0 ? whole.time : first_step_time.value_or(start.time);
  }
  WorkUnit unit() const { return start.is_script() ? whole.finest_unit() : WorkUnit::tokens; }
  // Whether the launcher said this once the attempt had begun.
  bool precedes(const LauncherNote& note) const {
    return note.job_id == start.job_id && note.attempt >= start.attempt;
  }
};

// All that a run's folder tells. One without a history has no attempts, notes or latest sample.
struct Run {
  // metrics.jsonl
  struct Logged {
    int64_t step = 0;
    Curve loss;
    Curve held_out_loss;
    Curve learning_rate;
    Curve grad_norm;
    Curve tokens_per_second;
    // In the order of `measures`.
    std::array<Curve, measures.size()> measured;
    std::array<Curve, measures.size()> held_out_measured;

    // The index of the measure that says best how the run is doing, if its objective has one.
    std::optional<size_t> headline() const;
  };

  struct Summary {
    std::string status;
    int64_t step = 0;
    int64_t skipped_updates = 0;
    double train_seconds = 0;
    double tokens_per_second = Sample::unknown;
    double first_loss = Sample::unknown;
    double last_loss = Sample::unknown;
    double held_out_before = Sample::unknown;
    double held_out_loss = Sample::unknown;
    // Held-out examples that were trained on too.
    int64_t held_out_overlap = 0;
    std::vector<int64_t> peak_bytes_by_rank;
    // When it was written.
    double time = 0;
  };

  // As the user named it, and where the files are: there too, or in a --log_dir one folder down.
  std::filesystem::path folder;
  std::filesystem::path files;
  // The last start, or as much of one as the other files tell.
  Start job;
  // As they were given.
  std::map<std::string, std::string> settings;
  std::vector<Attempt> attempts;
  std::vector<LauncherNote> notes;
  std::optional<Sample> latest;
  std::vector<SlowRank> slow_ranks_now;
  Logged logged;
  std::optional<Summary> summary;
  // When any of its files last changed, and whether a job holds the folder's lock.
  double changed_time = 0;
  bool is_locked = false;
  // False on a file system without locks, where a live job holds none either.
  bool has_locks = true;
  // What could not be read.
  std::vector<std::string> damage;

  // The last attempt that made an update, or null.
  const Attempt* measured() const;
  int64_t step() const;
  FaultAccount faults() const;
  // Of the last attempt. Not a number if unknown.
  double tokens_per_second() const;
  double steps_per_second() const;
  // The finest that the run can count, and its speed in that.
  WorkUnit unit() const;
  double work_per_second() const;
  std::vector<int64_t> peak_bytes_by_rank() const;

  // From the history or from metrics.jsonl, whichever has more of it. Updates that were made again
  // count once.
  Curve loss() const { return finest(&Attempt::Stretch::loss, logged.loss); }
  Curve learning_rate() const {
    return finest(&Attempt::Stretch::learning_rate, logged.learning_rate);
  }
  Curve speed() const {
    return finest(&Attempt::Stretch::tokens_per_second, logged.tokens_per_second);
  }
  Curve pace() const { return finest(&Attempt::Stretch::steps_per_second, {}); }
  Curve peak_bytes() const { return finest(&Attempt::Stretch::peak_bytes, {}); }

 private:
  Curve finest(double Attempt::Stretch::* quantity, const Curve& from_metrics) const;
};

}  // namespace xlaunch
