#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/core.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/data/examples.h"
#include "runtime/gpu/gpu.h"
#include "runtime/spec/inputs.h"
#include "runtime/spec/memory_plan.h"
#include "runtime/spec/model_files.h"
#include "runtime/spec/output_folder.h"
#include "runtime/train/folder_lock.h"
#include "runtime/train/run_state.h"

namespace xlaunch {

// Everything that is decided before memory is allocated: the job, resolved against the real world
// size and against what its output folder already holds. It is the same on every rank.
class Setup {
 public:
  // Collective. Changes no result in the output folder.
  Setup(Agent::Core& agent, JobSpec spec, Inputs prepared);

  // Collective. Makes the folder this run's, once nothing can refuse the job any more.
  void commit(Group& world) const;

  // Whether the step with the lowest held-out loss is saved and kept.
  bool keeps_best() const;
  // Where an earlier step of this run lies: in its folder, or beside the checkpoint it began from.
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
  RunState state;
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
  void continue_state(bool speaks);
  void choose_batch(int64_t data_ranks, const std::optional<RunRecord>& restarted, bool speaks);
  void choose_layout(Agent::Core& agent, const std::optional<RunRecord>& restarted);

  std::optional<FolderLock> lock_;
  bool is_restart_ = false;
};

}  // namespace xlaunch
