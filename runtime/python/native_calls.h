#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/blocks/language_model.h"
#include "runtime/python/module_gradients.h"
#include "runtime/python/padded_rows.h"

namespace xlaunch {

// A script's calls of its language model, computed by the native blocks on the same units.
//
// A call gives the log-probability of each target. Autograd only finds the loss's derivative by
// those, and the engine's own backward walk follows once autograd is done.
class NativeCalls {
 public:
  NativeCalls(const ScriptPlan& plan, StageLoop& loop, ModuleGradients& gradients);

  // Reads the batch of the next call, whose tensors are [rows, columns] as in PaddedBatch. Returns
  // why the native blocks cannot compute it, or nothing.
  std::string read(const at::Tensor& ids, const at::Tensor& targets,
                   const std::optional<at::Tensor>& mask,
                   const std::optional<at::Tensor>& positions, bool separates_packed);
  int64_t digest() const { return rows_ ? rows_->digest() : 0; }
  bool is_noisy() const { return model_.prefix_rules().is_noisy; }

  // Collective. Computes that batch as call `number`, with dropout if there is a seed. Returns:
  // the log-probabilities, shaped like the batch and 0 without a target; the states that the head
  // reads; each place's row in those, or -1; and, if it `takes_notes`, the three of
  // TokenNotes, shaped like the batch.
  std::vector<at::Tensor> forward(int64_t number, std::optional<int64_t> dropout_seed,
                                  bool takes_notes, bool recomputes);
  // Takes the loss's derivative by a call's log-probabilities.
  void weigh(int64_t number, const at::Tensor& derivative);
  void forget(int64_t number) { calls_.erase(number); }
  // For when the weights have changed.
  void forget_all() { calls_.clear(); }

  bool has_calls() const { return !calls_.empty(); }
  // Those that have been weighed since the last backward().
  int64_t weighed_calls() const;
  // Collective.
  void backward(bool syncs);

 private:
  struct Call {
    TokenBatch batch;
    at::Tensor predictors;
    // Empty once it has gone back. If the script has retained its graph, it is made again.
    std::optional<Tape> tape;
    at::Tensor weights;
  };

  const ScriptPlan& plan_;
  const ModelConfig& config_;
  StageLoop& loop_;
  ModuleGradients& gradients_;
  LanguageModel model_;
  std::optional<PaddedRows> rows_;
  Shape shape_;
  std::map<int64_t, Call> calls_;
};

}  // namespace xlaunch
