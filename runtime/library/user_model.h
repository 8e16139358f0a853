#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/learner/learner.h"
#include "xlaunch/engine.h"

namespace xlaunch {

// A user's stages, seen as the engine sees any model. Their tensors stay autograd's leaves, and
// become views of the engine's buffers.
class UserModel {
 public:
  // Refuses tensors that cannot be trained, and names that clash.
  explicit UserModel(std::vector<Stage> stages);

  const ModelShape& shape() const { return shape_; }

  // Collective. Gives the learner rank 0's values, and the tensors the learner's memory.
  void bind(Learner& learner, Agent::Core& agent, DType compute);

  // With `dropout`, each stage first seeds the device's generator from it, so that recomputing
  // and resuming draw the same numbers.
  std::unique_ptr<Pass> pass(const MicroBatch& batch, std::optional<RandomKey> dropout) const;

 private:
  class UserPass;

  struct Leaf {
    std::string name;
    at::Tensor tensor;
    std::vector<size_t> stages;
    at::Tensor grad;  // in the engine's buffer
  };

  void collect_leaves();

  std::vector<Stage> stages_;
  std::vector<Leaf> leaves_;
  std::vector<std::vector<size_t>> leaves_of_stage_;
  ModelShape shape_;
  at::TensorOptions compute_;
};

}  // namespace xlaunch
