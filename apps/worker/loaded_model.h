#pragma once

#include <filesystem>

#include "runtime/generate/frozen_model.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/resolve/generation_plan.h"
#include "xlaunch/agent.h"

namespace xlaunch {

// The model of `xlaunch generate` or `eval`, laid out on the job's ranks.
struct LoadedModel {
  // Collective. `gguf` is as for FrozenModel.
  LoadedModel(Agent& agent, JobSpec job, const Inputs& inputs,
              const std::filesystem::path& gguf = {});

  GenerationPlan plan;
  Mesh mesh;
  FrozenModel model;
};

}  // namespace xlaunch
