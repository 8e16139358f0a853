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

// This rank's share of a global batch.
struct Work {
  // The same on every rank.
  int64_t micro_batches = 0;
  // What the loss is divided by: the number of its terms in the whole global batch.
  int64_t loss_terms = 0;
  // Null for a micro-batch in which this rank has nothing.
  std::function<std::unique_ptr<Pass>(int64_t micro_batch)> pass;
  // In all of this rank's micro-batches; only for reporting.
  int64_t own_tokens = 0;
};

struct Update {
  double loss = 0;       // NaN if the batch had nothing to learn
  double grad_norm = 0;  // before clipping
  // False if all ranks skipped it, because its gradient overflowed or it had nothing to learn.
  bool applied = false;
};

// A sharded model with its optimizer: everything about training that does not depend on what the
// model is or where its data comes from. All methods but the accessors are collective.
class Learner {
 public:
  // Of `job`, it uses the optimizer, the loss scale and the seed.
  Learner(Agent::Core& agent, const ModelShape& model, const Layout& layout, const JobSpec& job);

  const Parameters& parameters() const { return loop_.parameters(); }
  const Mesh& mesh() const { return mesh_; }
  // Which of the mesh's data ranks this is; ranks of one tensor group read the same examples.
  int64_t data_rank() const {
    return mesh_.replicate.rank() * mesh_.shape.shard + mesh_.shard.rank();
  }
  int64_t step() const { return step_; }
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

  // Both return nothing if the job was told to stop meanwhile; nothing has changed
  // then. update() throws once values have stayed non-finite for several updates.
  std::optional<Update> update(const Work& work, double learning_rate);
  std::optional<double> evaluate(const Work& work);
  // Throws the diagnosis unless is_healthy(), or `sound`, which once gave a finite loss, still
  // does: then the batch was at fault and not the weights. False if the job was told to stop
  // meanwhile.
  bool require_health(const std::optional<Work>& sound = {});

  // Starts a checkpoint of `manifest` with the step and this object's state filled in.
  void save(const FolderOwner& owner, Manifest manifest, const Companions& companions);
  // Refuses a checkpoint of other tensors or of another optimizer.
  void restore(const Checkpoint& checkpoint);
  void export_model(const std::vector<TypedTensor>& tensors, const std::filesystem::path& folder,
                    const Companions& companions, const FolderOwner* owner = nullptr);

 private:
  // The loss summed over this rank's micro-batches, of which one rank in each tensor group reports.
  std::optional<at::Tensor> run(
      const Work& work,
      const std::function<std::optional<at::Tensor>(Pass*, bool is_last)>& micro_batch);
  at::Tensor own_squared_gradient();
  // fp64 [2] on the device: the loss and the gradient's squared norm, over all ranks.
  at::Tensor sum_over_ranks(const at::Tensor& own_loss);
  // The optimizer's factor for the gradient, beside `sums`. It is not finite if they are not.
  at::Tensor grad_scale_from(const at::Tensor& sums) const;
  void apply(const at::Tensor& sums, double learning_rate);
  void judge(const Update& update);
  [[noreturn]] void fail_with_diagnosis(std::string_view symptom);
  // This rank's part of the state, with every element on exactly one rank.
  std::vector<LiveSlice> owned_slices();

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
  std::vector<Optimizer> optimizers_;
  LossScale loss_scale_;
  int64_t step_ = 0;
  int64_t applied_updates_ = 0;
  int64_t bad_updates_ = 0;
  Saver saver_;
};

}  // namespace xlaunch
