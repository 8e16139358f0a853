#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "runtime/stage/pass.h"

namespace xlaunch {

// What the caller of a forward walk needs from it. All ranks must ask for the same.
enum class Need {
  // The scores. Nothing is kept for a backward walk.
  scores,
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

  // A stage's graph. Under recomputation, and for the last stage, only the input is kept.
  struct Activation {
    at::Tensor input;
    at::Tensor output;
  };

  Tape(std::unique_ptr<Pass> pass, int64_t update) : pass_(std::move(pass)), update_(update) {}

  // Declared before the graphs, which refer to it.
  std::unique_ptr<Pass> pass_;
  // Which of the loop's updates the graphs belong to.
  int64_t update_;
  // One for each stage, or none under Need::scores.
  std::vector<Activation> activations_;
  at::Tensor scores_;
};

}  // namespace xlaunch
