#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "env/worker/heartbeat.h"
#include "runtime/engine/frozen_unit.h"
#include "runtime/engine/unit.h"
#include "runtime/stage/pass.h"

namespace xlaunch {

// Walks a micro-batch through the stages and back, with autograd only inside each stage. The loop,
// not hooks, fixes the order of collectives, so they match on every rank whatever the data.
//
// Every method but the accessors is collective. A rank without examples passes a null Pass and
// takes part in the collectives only; ranks of one tensor group must agree on that.
class StageLoop {
 public:
  // `should_stop` is asked before each stage, and must answer alike on all ranks. If it says yes,
  // the method in progress returns nothing, and the update's gradients are useless.
  StageLoop(const ModelShape& model, const Mesh& mesh, const ShardPolicy& policy,
            c10::Device device, Heartbeat& heartbeat, std::function<bool()> should_stop = {});

  const Parameters& parameters() const { return parameters_; }
  const HostLink& link() const { return link_; }
  std::deque<Unit>& units() { return units_; }
  std::deque<FrozenUnit>& frozen_units() { return frozen_units_; }

  // Drops any gradients; what follows belongs to update `step`.
  void begin_update(int64_t step);
  // Adds the gradient of `grad_scale` times the loss, and returns the summed loss, which is
  // undefined without a pass. Neither waits for the device. After the last micro-batch, each unit's
  // gradient() is complete.
  std::optional<at::Tensor> accumulate(Pass* pass, float grad_scale, bool is_last_micro_batch);
  std::optional<at::Tensor> evaluate(Pass* pass);

 private:
  // A stage's graph. Under recomputation only the input is kept.
  struct Activation {
    at::Tensor input;
    at::Tensor output;
  };

  // Runs `compute` with the stage's weights present, while those of stage `next` are on their way.
  // Does nothing once the walk is stopped.
  void visit(size_t stage, std::optional<size_t> next, Phase phase,
             const std::function<void()>& compute);
  // Returns the last stage's input, and every other stage's graph in `kept`, if given.
  at::Tensor forward(Pass* pass, Phase phase, std::vector<Activation>* kept);
  void backward(size_t stage, Pass& pass, Activation& activation, const at::Tensor& grad);
  void reduce_finished_units(size_t stage, bool is_last_micro_batch);
  void continue_reductions();

  std::vector<std::vector<size_t>> stages_;
  // What each stage computes with, trained or frozen.
  std::vector<std::vector<ShardedWeights*>> weights_of_;
  // The backward walk ends here, because no earlier stage has anything to train.
  size_t first_trained_stage_ = 0;
  // The stage whose backward pass adds last to each unit's gradient.
  std::vector<size_t> first_stage_of_;
  bool recompute_;
  Heartbeat& heartbeat_;
  std::function<bool()> should_stop_;
  HostLink link_;
  bool is_stopped_ = false;
  int64_t step_ = 0;
  Parameters parameters_;
  std::deque<Unit> units_;
  std::deque<FrozenUnit> frozen_units_;
  std::vector<Unit*> reducing_;
};

}  // namespace xlaunch
