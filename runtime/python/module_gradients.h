#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "runtime/python/module_weights.h"

namespace xlaunch {

// The gradients of a script's module: the mean over the data ranks, of which each rank holds the
// piece that it updates. As in PyTorch, backward passes add up until the script drops them, and a
// parameter that no rank has used has none.
//
// All ranks must make the same calls, except for add() and the accessors.
class ModuleGradients {
 public:
  ModuleGradients(ModuleWeights& weights, StageLoop& loop, Mesh& mesh, ScriptWorld& world);

  // What turns the engine's sum over the data ranks into their mean.
  double share() const { return 1 / static_cast<double>(mesh_.shape().data_ranks()); }

  // A backward pass is begin(), then reduce() once for every unit in one order, then end(). Without
  // `syncs`, what the policy allows of the reduction is left to a later pass.
  void begin(bool syncs);
  // Takes the gradient that autograd has left on a parameter, at any time before end().
  void add(int64_t tensor);
  void reduce(std::span<const size_t> units);
  void end();
  // For a StageLoop's backward walk, which takes the place of add(), reduce() and end().
  void end_native();

  bool has(int64_t tensor) const { return is_used_.at(tensor); }
  void drop(int64_t tensor);
  // Finishes the reduction, if the last pass did not sync. The rest do that first.
  void complete();
  // Flat, like ModuleWeights::piece(). A caller that writes to it calls note_change() or scale().
  at::Tensor piece(int64_t tensor);
  void note_change();
  // Multiplies the tensor's gradient by a scalar.
  void scale(int64_t tensor, const at::Tensor& factor);
  // fp32 [tensors] on the device: each gradient's 2-norm. Not collective after a pass that syncs.
  at::Tensor norms();
  // The whole gradient, to which the script may write.
  at::Tensor lend(int64_t tensor);
  void overwrite(int64_t tensor, const at::Tensor& whole);
  // The whole of anything that is arranged like ModuleWeights::piece(), on the device.
  at::Tensor gather(int64_t tensor, const at::Tensor& piece);

 private:
  at::Tensor own_sum(int64_t tensor) const;
  // For what a script may do on one rank alone, as under DDP, and would then hang in.
  void require_all_ranks();
  void add_now(int64_t tensor, const at::Tensor& gradient);
  void reduce_rest();
  void finish_pass();
  void adopt_loans();
  void measure();

  ModuleWeights& weights_;
  std::deque<Unit>& units_;
  Mesh& mesh_;
  ScriptWorld& world_;
  // All ranks, on the device.
  Group& everyone_;
  std::vector<std::vector<int64_t>> tensors_of_unit_;

  std::vector<bool> is_used_;
  // Dropped, but its values are still in its unit's buffers.
  std::vector<bool> is_stale_;
  // By unit: it holds the sum over all ranks.
  std::vector<bool> has_sum_;
  bool is_complete_ = true;
  // Undefined if the gradients have changed since they were measured.
  at::Tensor norms_;
  Loans loans_;

  // Of the pass under way.
  bool is_adding_ = false;
  bool syncs_ = true;
  std::vector<bool> is_reduced_;
  // Gradients that came after their unit's turn, as those of a block that runs out of order do.
  std::map<int64_t, at::Tensor> late_;
  Reductions reductions_;
};

}  // namespace xlaunch
