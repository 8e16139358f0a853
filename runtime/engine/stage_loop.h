#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "env/worker/heartbeat.h"
#include "runtime/engine/parked_inputs.h"
#include "runtime/engine/unit.h"
#include "runtime/stage/pass.h"

namespace xlaunch {

// What the caller of a forward walk needs from it. All ranks must ask for the same.
enum class Need {
  // The scores. Nothing is kept for a backward walk.
  scores,
  // Only what the stages add to a Pool. The last stage does not run.
  sums,
  // A backward walk whose weights are known already. The last stage then runs only once, in that
  // walk, which returns the scores.
  gradients,
  // The scores, and a backward walk whose weights depend on them. The last stage runs in both.
  both
};

// A micro-batch after its forward walk: its scores, and the activations that its backward walk
// needs. Any number of tapes may be alive, and go back in any order that all ranks share.
class [[nodiscard]] Tape {
 public:
  // As from Pass::score. Undefined under Need::gradients.
  const at::Tensor& scores() const { return scores_; }

 private:
  friend class StageLoop;

  // A stage's graph. Of one that runs again, and of the last, only the input is kept.
  struct Activation {
    at::Tensor input;
    at::Tensor output;
  };

  Tape(std::unique_ptr<Pass> pass, int64_t update, size_t first_kept_stage, HostLink& link)
      : pass_(std::move(pass)),
        update_(update),
        first_kept_stage_(first_kept_stage),
        parked_(std::make_unique<ParkedInputs>(link)) {}

  // Declared before the graphs, which refer to it.
  std::unique_ptr<Pass> pass_;
  // Which of the loop's updates the graphs belong to.
  int64_t update_;
  size_t first_kept_stage_;
  // One for each stage, or none if no backward walk can follow.
  std::vector<Activation> activations_;
  std::unique_ptr<ParkedInputs> parked_;
  at::Tensor scores_;
};

// Walks a micro-batch through the stages and back, with autograd only inside each stage. The loop,
// not hooks, fixes the order of collectives, so they match on every rank whatever the data.
//
// Every method but the accessors is collective. None waits for the device, and each leaves
// autograd's modes as it found them.
class StageLoop {
 public:
  // `should_stop` is asked before each stage, and must answer alike on all ranks. If it says yes,
  // the method in progress returns nothing, and the update's gradients are useless.
  StageLoop(const ModelShape& model, Mesh& mesh, const ShardPolicy& policy, c10::Device device,
            Heartbeat& heartbeat, std::function<bool()> should_stop = {});

  const Parameters& parameters() const { return parameters_; }
  const HostLink& link() const { return link_; }
  std::deque<Unit>& units() { return units_; }
  std::deque<FrozenUnit>& frozen_units() { return frozen_units_; }

  // Drops any gradients, and outdates all tapes. What follows belongs to update `step`.
  void begin_update(int64_t step);
  std::optional<Tape> forward(std::unique_ptr<Pass> pass, Need need);
  // Adds the gradient of the weighted sum of the scores, and returns the scores. `weights` is fp32,
  // on the device, and shaped like the scores.
  std::optional<at::Tensor> backward(Tape tape, const at::Tensor& weights,
                                     bool is_last_micro_batch);
  // Whether the last micro-batch has gone back, so that each unit's gradient() is complete.
  bool has_whole_gradients() const { return has_whole_gradients_; }
  // Allows further walks in this update. Before the next goes back, the caller resumes or resets
  // the gradients of each unit.
  void extend_update() { has_whole_gradients_ = false; }
  // Whether the tapes from now on keep only each stage's input.
  void set_recompute(bool recomputes) { first_kept_stage_ = recomputes ? stages_.size() : 0; }

  // For many forward walks between two updates.

  // Whether the policy gathers weights for each use.
  bool has_transient_weights() const { return has_transient_weights_; }
  // Gathers all weights, and keeps them until release_weights(). Walks gather nothing meanwhile.
  void hold_weights();
  void release_weights();
  // Frees what the policy allows of the gradients of an update that has been applied.
  void drop_applied_gradients();
  // Not collective. Returns the function that was asked so far.
  std::function<bool()> exchange_should_stop(std::function<bool()> should_stop);

 private:
  // Runs `compute` with the stage's weights present, while those of stage `next` are on their way.
  // Does nothing once the walk is stopped.
  void visit(size_t stage, std::optional<size_t> next, Phase phase,
             const std::function<void()>& compute);
  void reduce_finished_units(size_t stage, bool is_last_micro_batch);

  std::vector<std::vector<size_t>> stages_;
  // What each stage computes with, trained or frozen.
  std::vector<std::vector<ShardedWeights*>> weights_of_;
  // The backward walk ends here, because no earlier stage has anything to train.
  size_t first_trained_stage_ = 0;
  // The stage whose backward pass adds last to each unit's gradient.
  std::vector<size_t> first_stage_of_;
  // The stages before this one run again in the backward walk.
  size_t first_kept_stage_ = 0;
  bool has_transient_weights_;
  bool parks_inputs_;
  bool holds_weights_ = false;
  Heartbeat& heartbeat_;
  std::function<bool()> should_stop_;
  HostLink link_;
  bool is_stopped_ = false;
  int64_t step_ = 0;
  // Counts the calls of begin_update(), as an update that was stopped begins again at its step.
  int64_t update_ = 0;
  bool has_whole_gradients_ = false;
  Parameters parameters_;
  std::deque<Unit> units_;
  std::deque<FrozenUnit> frozen_units_;
  Reductions reductions_;
};

}  // namespace xlaunch
