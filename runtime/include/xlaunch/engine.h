#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "xlaunch/agent.h"

namespace xlaunch {

// One link of a model that is a chain. Its parameters are gathered and reduced together.
struct Stage {
  // Leaf tensors under names that are unique in the model. A tensor may be in several stages.
  std::vector<std::pair<std::string, at::Tensor>> parameters;
  // Runs again in the backward pass under gradient_checkpointing.
  std::function<at::Tensor(const at::Tensor&)> forward;
};

struct MicroBatch {
  at::Tensor input;
  // The sum of the loss's terms, from the last stage's output in fp32. Never their mean: the
  // engine divides by the number of terms on all ranks, so that the layout cannot change the
  // result.
  std::function<at::Tensor(const at::Tensor&)> loss;
  int64_t terms = 0;
};

struct StepResult {
  double loss = 0;       // the mean over all ranks' terms
  double grad_norm = 0;  // before clipping
  bool applied = false;  // false if all ranks skipped the update, as after an overflow
};

// Trains a LibTorch model on all ranks, sharded as its settings say. Every method but steps() is
// collective, and so is the constructor. Bad settings and unusable files throw std::runtime_error.
class Engine {
 public:
  // Takes over the parameters' memory and starts from rank 0's values. From here on, the tensors
  // hold the weights only while their own stage runs. `settings` are named and valued as the flags
  // of `xlaunch train`; docs/library.md lists those that apply.
  Engine(Agent& agent, std::vector<Stage> stages,
         const std::map<std::string, std::string>& settings = {});
  // Waits for a save in progress. If that fails, so does run_worker().
  ~Engine();

  // One update from all ranks' micro-batches; ranks may differ in how many they have, down to none.
  // Empty if the job was told to stop before the update was complete, which is then dropped.
  std::optional<StepResult> step(const std::vector<MicroBatch>& micro_batches,
                                 double learning_rate);
  // The mean loss, without an update. Empty if the job was told to stop.
  std::optional<double> evaluate(const std::vector<MicroBatch>& micro_batches);
  // Completed calls of step(), those before a resume included.
  int64_t steps() const;

  // Starts writing `folder`/checkpoint-STEP in the background. Rank 0's `note`, UTF-8 text such as
  // a position in the data, is kept with it. A folder that has checkpoints must be resumed first.
  void save(const std::filesystem::path& folder, const std::string& note = {});
  // Loads the newest whole checkpoint in `folder`, whatever layout saved it, and returns its note.
  // Refuses a folder whose checkpoints are all damaged.
  std::optional<std::string> resume(const std::filesystem::path& folder);
  // Writes the whole fp32 weights to `folder`/model.safetensors. Waits for a save in progress.
  void export_weights(const std::filesystem::path& folder);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace xlaunch
