#include "apps/worker/loaded_model.h"

#include "runtime/job/plan/frozen_plan.h"
#include "runtime/learner/arithmetic.h"
#include "runtime/train/agreed_machine.h"

namespace xlaunch {
namespace {

GenerationPlan prepare_to_load(Agent& agent, JobSpec& job, const Inputs& inputs) {
  job.adapter.trained_tokens = inputs.trained_tokens;
  const auto card = agent.device().is_cuda() ? std::optional(gpu::card()) : std::nullopt;
  const GenerationPlan plan = plan_generation({.job = job,
                                               .model = read_frozen_config(inputs.model_folder),
                                               .machine = agree_on_machine(agent.core(), card)},
                                              inputs.eval_longest);
  prepare_arithmetic(agent.device(), plan.layout.policy.compute, job, agent.rank());
  return plan;
}

}  // namespace

LoadedModel::LoadedModel(Agent& agent, JobSpec job, const Inputs& inputs,
                         const std::filesystem::path& gguf)
    : plan(prepare_to_load(agent, job, inputs)),
      mesh(agent.core().make_mesh(plan.layout.mesh)),
      model(agent.core(), mesh, plan.layout.policy, inputs.model_folder, job.adapter, {}, gguf) {}

}  // namespace xlaunch
