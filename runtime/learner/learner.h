#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/core.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/comm/stop_vote.h"
#include "runtime/engine/stage_loop.h"
#include "runtime/optim/loss_scale.h"
#include "runtime/optim/optimizer.h"

namespace xlaunch {

struct Update {
  double loss = 0;       // NaN if the batch had nothing to learn
  double grad_norm = 0;  // before clipping
  // False if all ranks skipped it, because its gradient overflowed or it had nothing to learn.
  bool applied = false;
};

// A sharded model with its optimizer: everything about training that does not depend on what the
// model is, what it should learn or where its data comes from. An update is
//
//   Tape tape = *learner.forward(pass, Need::both);       // for each micro-batch
//   learner.backward(std::move(tape), weights, is_last);  // weights = d loss / d tape.scores()
//   learner.step(learning_rate, own_loss);
//
// All methods but the accessors are collective.
class Learner {
 public:
  // Of `job`, it uses the optimizer, the loss scale and the seed.
  Learner(Agent::Core& agent, const ModelShape& model, const Layout& layout, const JobSpec& job);

  const Parameters& parameters() const { return loop_.parameters(); }
  const Mesh& mesh() const { return mesh_; }
  Mesh& mesh() { return mesh_; }
  // For walks that need only scores, between updates.
  StageLoop& loop() { return loop_; }
  // Collective. Whether any rank was told to stop, for the loop of another model.
  bool should_stop() { return stop_vote_.says_stop(agent_.own_stop_signal() != 0); }
  Agent::Core& agent() const { return agent_; }
  // Calls of step(), those before a restore included.
  int64_t steps() const { return step_; }
  int64_t applied_updates() const { return applied_updates_; }
  double loss_scale() const { return loss_scale_.value(); }
  // False after an update whose loss or gradient was not finite for no ordinary reason. The
  // weights may be ruined then, so a checkpoint of them must not replace another.
  bool is_healthy() const { return bad_updates_ == 0; }
  Saver& saver() { return saver_; }
  std::deque<FrozenUnit>& frozen_units() { return loop_.frozen_units(); }

  // Sets this rank's master weights: `read` fills a flat fp32 tensor with a slice's values.
  void load_weights(const std::function<void(const Slice&, const at::Tensor&)>& read);
  void load_weights(const SliceReader& reader);

  // As in StageLoop, but `weights` may be of any floating type, and get fp16's loss scale here.
  // Both return nothing if the job was told to stop. The update's gradients are then dropped.
  std::optional<Tape> forward(std::unique_ptr<Pass> pass, Need need);
  std::optional<at::Tensor> backward(Tape tape, const at::Tensor& weights,
                                     bool is_last_micro_batch);
  // Replaces a tensor on the device by its sum over the data ranks, without waiting for the device.
  void sum_over_data(const at::Tensor& own);
  // Forgets the gradients of an update that was begun and not finished, as after an exception.
  void drop_update() { is_updating_ = false; }
  // Clips and applies the gradients, and is the update's one wait for the device. `own_loss`, an
  // fp64 scalar there, is summed over all ranks on the way. Without any gradients the update is
  // skipped. Throws once values have stayed non-finite for several updates.
  Update step(double learning_rate, const at::Tensor& own_loss);
  // Throws the diagnosis unless is_healthy(), or `retried_loss` is finite. That is the present loss
  // of a batch that once gave a finite one; if it still does, the weights were not at fault.
  void require_health(std::optional<double> retried_loss = {});

  // These three involve no other rank. The first fills in the step and this object's state.
  Manifest describe(Manifest manifest) const;
  // This rank's part of the state, with every element on exactly one rank.
  std::vector<LiveSlice> owned_slices();
  // Another rank's part, given by its weights' slices. Empty unless this rank holds all of it too.
  std::optional<std::vector<LiveSlice>> find_slices(const std::vector<Slice>& wanted);
  // `wait` is called before the state changes, and returns once its caller no longer reads it.
  void lend_state(std::function<void()> wait) { wait_for_borrower_ = std::move(wait); }

  // Starts a checkpoint of describe(manifest), as Saver::start() does.
  void save(const FolderOwner& owner, Manifest manifest, const Companions& companions,
            bool may_fail = false);
  // Refuses a checkpoint of other tensors or of another optimizer.
  void restore(const Checkpoint& checkpoint);
  void export_model(const std::vector<TypedTensor>& tensors, const std::filesystem::path& folder,
                    const Companions& companions, const FolderOwner* owner = nullptr,
                    const StoredTensors& carried = {});

 private:
  at::Tensor own_squared_gradient();
  // fp64 [2] on the device: the loss and the gradient's squared norm, over all ranks.
  at::Tensor sum_over_ranks(const at::Tensor& own_loss);
  // What unscales and clips the gradient, on the device of `sums`. Not finite if they are not.
  at::Tensor grad_scale_from(const at::Tensor& sums) const;
  void apply(const at::Tensor& sums, double learning_rate);
  void judge(const Update& update);
  [[noreturn]] void fail_with_diagnosis(std::string_view symptom);
  void reclaim_state();
  void load_unit(Unit& unit, const std::function<void(const Slice&, const at::Tensor&)>& read);

  Agent::Core& agent_;
  Mesh mesh_;
  DType compute_;
  bool offloads_;
  bool offloads_optimizer_;
  std::vector<TensorShape> tensors_;
  double max_grad_norm_;
  RandomKey rounding_;
  StopVote stop_vote_;
  StageLoop loop_;
  Optimizer optimizer_;
  LossScale loss_scale_;
  // From the first forward() that needs gradients until step() or a stop.
  bool is_updating_ = false;
  int64_t step_ = 0;
  int64_t applied_updates_ = 0;
  int64_t bad_updates_ = 0;
  std::function<void()> wait_for_borrower_;
  Saver saver_;
};

}  // namespace xlaunch
