#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/core.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/data/examples/examples.h"
#include "runtime/formats/output_folder.h"
#include "runtime/gpu/gpu.h"
#include "runtime/job/model/model_files.h"
#include "runtime/job/model/model_shape.h"
#include "runtime/job/plan/memory_plan.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/train/folder_lock.h"
#include "runtime/train/run_state.h"

namespace xlaunch {

// Everything that is decided before memory is allocated: the job, resolved against the real world
// size and against what its output folder already holds. It is the same on every rank.
class Setup {
 public:
  // Collective. Changes no result in the output folder.
  Setup(Agent::Core& agent, JobSpec spec, Inputs prepared);

  // Collective. Makes the folder this run's, once nothing can refuse the job any more. Returns the
  // record as it was written, on rank 0.
  RunRecord commit(Heartbeat& heartbeat) const;
  FolderLock& lock() const { return *lock_; }

  // Whether the step with the lowest held-out loss is saved and kept.
  bool keeps_best() const;
  // Where a saved step of this run lies, once the folder is this run's.
  fs::path find_saved_step(int64_t step) const;

  JobSpec job;
  Inputs inputs;
  fs::path output;
  ModelFiles model;
  // On rank 0 only. Read now, because the folder may be gone by the time of a save.
  Companions companions;
  // As the job trains it.
  ModelShape shape;
  Examples examples;
  std::optional<Examples> held_out;
  // The trained tensors as they are exported.
  std::vector<TypedTensor> tensors;

  std::optional<Checkpoint> checkpoint;
  // The best step so far, if the folder's final model is all that is left of it.
  std::optional<int64_t> step_of_kept_model;
  RunState state;
  int64_t total_steps = 0;
  // The folder holds the finished run that the job asks for. What follows is not filled in then.
  bool has_nothing_left = false;
  RunRecord record;
  Platform platform;
  Layout layout;
  int64_t micro_batch_tokens = 0;
  int64_t eval_batch_tokens = 0;
  MemoryPlan memory;
  // This rank's own, as it was before anything was allocated. Empty on a CPU.
  std::optional<gpu::Card> card;

 private:
  void describe_result(bool writes);
  void find_checkpoint(Agent::Core& agent);
  void keep_saved_tie(bool speaks);
  void continue_state(Agent::Core& agent);
  void find_best(Agent::Core& agent, Evaluations& evaluations);
  void look_for_ending();
  std::string fingerprint() const { return state.model_fingerprint + state.data_fingerprint; }
  void choose_batch(int64_t data_ranks, const std::optional<RunRecord>& restarted, bool speaks);
  void choose_layout(Agent::Core& agent, const std::optional<RunRecord>& restarted);

  std::unique_ptr<FolderLock> lock_;
  // The best step's checkpoint, if it lies in another run's folder.
  std::optional<fs::path> best_elsewhere_;
  bool is_restart_ = false;
};

}  // namespace xlaunch
