#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "env/base/progress.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/telemetry/faults.h"
#include "runtime/telemetry/sample.h"
#include "runtime/train/metrics.h"
#include "runtime/train/recorder.h"
#include "runtime/train/setup.h"

namespace xlaunch {

// Since this start, on this rank.
struct SnapshotFigures {
  SnapshotPlace place = SnapshotPlace::nowhere;
  int64_t count = 0;
  int64_t bytes = 0;
  // Of training, that they took.
  double seconds = 0;
};

// How a run ended, beside its RunState.
struct Outcome {
  enum class Status { finished, stopped_early, interrupted };

  Status status = Status::finished;
  int64_t step = 0;
  int64_t skipped_updates = 0;
  // The share of the rows' tokens that did not run, because another row's did in their place.
  double prefix_saving = 0;
  // Of the model that was written: the last one, or the best.
  std::optional<double> eval_loss;
  Figures eval_figures;
  // As HeldOutAnswers::before_and_after() gives them.
  std::vector<std::pair<std::string, std::string>> answers;
  std::vector<SaveTimes> saves;
  SnapshotFigures snapshots;
  std::vector<double> peak_bytes_by_rank;
};

// All that a run tells its user: banner, progress, metrics.jsonl, its history and summary.json.
// Only rank 0 speaks; on other ranks every method does nothing.
class Reporter {
 public:
  // Collective. Prints the banner.
  Reporter(const Setup& setup, Agent::Core& agent, int64_t step, int64_t total_steps);

  // A line of its own, clear of the progress bar.
  void say(std::string_view message);
  void evaluated(int64_t step, double loss, const Figures& figures);
  // Training's clock starts here, so that loading does not count against the speed.
  void start_clock();
  // After every update, with its own loss.
  void progress(int64_t step, double loss, int64_t tokens);
  // Fills in the speed since the line before.
  void log(Metrics metrics);
  // Keeps a JSON array of specimens in completions.jsonl, and prints them if the job says so.
  void show(int64_t step, const std::string& specimens);
  void record(const std::optional<Sample>& sample);
  void sync_metrics();
  void finish(const RunState& state, const Outcome& outcome);

 private:
  using Clock = std::chrono::steady_clock;

  // Tokens since a moment.
  struct Meter {
    Clock::time_point since = Clock::now();
    double tokens = 0;

    double seconds() const { return std::chrono::duration<double>(Clock::now() - since).count(); }
    double rate() const { return tokens / seconds(); }
  };

  void print_banner() const;
  void write_summary(const RunState& state, const Outcome& outcome,
                     const FaultAccount& faults) const;

  const Setup& setup_;
  bool speaks_;
  int64_t first_step_;
  int64_t total_steps_;
  std::optional<MetricsFile> metrics_;
  // Under an objective that samples.
  std::optional<MetricsFile> completions_;
  std::optional<Recorder> recorder_;
  std::optional<ProgressBar> bar_;
  // The updates since this start.
  Sample measured_;
  Meter since_start_;
  Meter since_line_;
  double training_seconds_ = 0;
};

}  // namespace xlaunch
