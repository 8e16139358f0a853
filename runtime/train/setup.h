#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "env/worker/vault.h"
#include "runtime/agent/core.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/data/examples/examples.h"
#include "runtime/formats/output_folder.h"
#include "runtime/gpu/gpu.h"
#include "runtime/job/model/model_files.h"
#include "runtime/job/model/model_shape.h"
#include "runtime/resolve/resolve.h"
#include "runtime/train/folder_lock.h"

namespace xlaunch {

// A job that is ready to train: its files are open, its output folder is locked, and it has been
// resolved against the facts that all ranks agree on. No tensor has been allocated yet.
class Setup {
 public:
  // Collective. Changes no result in the output folder.
  Setup(Agent::Core& agent, JobSpec spec, Inputs prepared);
  Setup(const Setup&) = delete;

  // Collective. Makes the folder this run's, once nothing can refuse the job any more. Returns the
  // record as it was written, on rank 0.
  RunRecord commit(Heartbeat& heartbeat) const;
  FolderLock& lock() const { return *lock_; }

  // Where a saved step of this run lies, once the folder is this run's.
  fs::path find_saved_step(int64_t step) const;

  // Its `has_nothing_left` is rank 0's verdict.
  Plan plan;
  const JobSpec& job = plan.situation.job;
  const Inputs& inputs = *plan.situation.inputs;
  fs::path output;
  ModelFiles model;
  // Empty under another launcher.
  std::optional<Vault> vault = Vault::inherit();
  // On the first rank of each node only. Read now, because the folder may be gone by the time of a
  // save.
  Companions companions;
  // As the job trains it.
  ModelShape shape;
  Examples examples;
  std::optional<Examples> held_out;
  // The trained tensors as they are exported.
  std::vector<TypedTensor> tensors;
  // What training goes on from, which after a restart may be a snapshot.
  std::optional<Checkpoint> checkpoint;
  // The step of the newest checkpoint in the output folder that training goes on from or after.
  std::optional<int64_t> saved_step;
  // The best step so far, if the folder's final model is all that is left of it.
  std::optional<int64_t> step_of_kept_model;
  // This rank's own, as it was before anything was allocated. Empty on a CPU.
  std::optional<gpu::Card> card;

 private:
  void describe_result(bool writes);

  // These are collective, and lie in setup_folder.cpp.
  void open_saved(Agent::Core& agent);
  void open_newest(Agent::Core& agent);
  void open_best(Agent::Core& agent);
  bool leave_if_finished();

  std::unique_ptr<FolderLock> lock_;
  std::string launch_id_;
  // What find_best_step() gave, if the run keeps its best step and has one.
  fs::path best_;
  // Whether that is a checkpoint in another run's folder, which this run takes along.
  bool carries_best_ = false;
};

}  // namespace xlaunch
