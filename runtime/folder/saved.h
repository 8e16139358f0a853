#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "runtime/folder/record.h"
#include "runtime/folder/run_state.h"

namespace xlaunch {

struct Manifest;

// What a checkpoint of `xlaunch train` says of its run.
struct SavedRun {
  std::filesystem::path folder;
  int64_t step = 0;
  RunState state;
  // Of an adapter's checkpoint: the tokens whose rows it trains.
  std::optional<std::vector<int64_t>> trained_tokens;

  // Only if the run is to end with its best model.
  std::optional<int64_t> best_step() const;

  // Empty if another program saved the checkpoint. Throws DamagedCheckpoint.
  static std::optional<SavedRun> of(const std::filesystem::path& folder, const Manifest& manifest);
  // Empty also if the manifest is damaged. The files of weights are not checked.
  static std::optional<SavedRun> read(const std::filesystem::path& folder);
};

// A run that came to its end in the output folder.
struct FinishedRun {
  Ending ending;
  // Which of the two still holds the weights of ending.model.
  bool has_whole_model = false;
  bool has_checkpoint = false;
  // Of its model and its examples, as its record has it.
  std::string fingerprint;

  static std::optional<FinishedRun> read(const std::filesystem::path& output);
};

// What earlier runs and attempts have left for a job to go on from.
struct Saved {
  // The record of this very job's earlier attempt.
  std::optional<RunRecord> restarted;
  // The newest sound checkpoint or snapshot if takes_newest(), or failing that the checkpoint that
  // the job names.
  std::optional<SavedRun> checkpoint;

  // Only workers look for these two. The first says that the weights of the checkpoint's best step
  // are gone, and the second is for a job that goes on in its own folder.
  bool has_lost_best = false;
  std::optional<FinishedRun> finished;

  int64_t step() const { return checkpoint ? checkpoint->step : 0; }
  // Whether the job looks in its output folder for the newest checkpoint.
  bool takes_newest(const JobSpec& job) const { return restarted || job.output.resume == "auto"; }

  // For the launcher, which changes nothing and reads no weights: a checkpoint counts as sound if
  // its manifest is.
  static Saved glance(const JobSpec& job, std::optional<RunRecord> restarted);
};

// Whether resume_from_checkpoint is a path.
bool names_checkpoint(const JobSpec& job);
// Whether the step with the lowest held-out loss is saved and kept.
bool keeps_best(const JobSpec& job);
// Whether `checkpoint` is a folder of the run in `output`.
bool lies_in(const std::filesystem::path& checkpoint, const std::filesystem::path& output);

// Where the weights of the saved run's best step are: in a checkpoint, or else in the job's output
// folder as its final model. Empty if they are gone.
std::filesystem::path find_best_step(const JobSpec& job, const SavedRun& saved, bool is_snapshot);

}  // namespace xlaunch
