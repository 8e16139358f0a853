#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "runtime/generate/served_model.h"
#include "runtime/job/plan/layout.h"
#include "runtime/job/settings/adapter_spec.h"

namespace xlaunch {

// A model that only runs forwards, and so has no master weights, gradients or optimizer.
class FrozenModel {
 public:
  // Collective. Loads a checked model folder, or a checkpoint of a whole model. The model gets the
  // quantisation of `adapter`, and the factors in the folder or checkpoint at its path, if it has
  // one. Of `policy`, it uses the precision and whether the weights are sharded and offloaded.
  // `should_stop` is as for StageLoop. runtime/job/plan/frozen_plan.h says what memory it takes.
  // If `gguf` names a file that was exported from `folder`, the weights are those in the file.
  FrozenModel(Agent::Core& agent, Mesh& mesh, const ShardPolicy& policy,
              const std::filesystem::path& folder, const AdapterSpec& adapter,
              std::function<bool()> should_stop, const std::filesystem::path& gguf = {});
  ~FrozenModel();

  ServedModel served() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace xlaunch
