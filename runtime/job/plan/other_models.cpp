#include "runtime/job/plan/other_models.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/model/expert_shapes.h"
#include "runtime/job/plan/footprint.h"
#include "runtime/job/plan/frozen_plan.h"
#include "runtime/job/plan/spread_experts.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

// In elements. A teacher runs when the student has reached its head, so all of this comes on top of
// the student's activations.
int64_t teaching_activations(const ModelConfig& model, const Layout& layout, int64_t tokens,
                             const Platform& platform) {
  const int64_t split = layout.mesh.tensor;
  const int64_t logits = std::min(tokens, head_chunk_tokens(platform.is_gpu())) *
                         round_up(divide_up(model.vocab_size, split), vocabulary_multiple);
  int64_t most = logits + 3 * tokens * model.hidden_size;
  for (const BlockShape& block : model.blocks) {
    const int64_t width = block.kept.on_rank(split) + block.cheap.on_rank(split) +
                          spread_activations(block, layout.mesh).kept;
    // The student's logits, which its own plan counts, do not exist yet.
    most = std::max(most, tokens * width - logits);
  }
  return most;
}

}  // namespace

std::vector<ModelConfig> read_other_models(const JobSpec& job,
                                           const std::optional<Inputs>& inputs) {
  std::vector<ModelConfig> models;
  const auto add = [&](const std::string& name, const fs::path& prepared) {
    const fs::path file = (inputs ? prepared : fs::path(name)) / "config.json";
    if (!file.has_parent_path() || !is_there(file)) return;
    const ModelConfig& model = models.emplace_back(read_model_config(file));
    LayoutSpec spec = job.layout;
    if (most_experts(model.blocks) == 0) spec.expert = 1;
    try {
      check_split_sizes(model, spec);
    } catch (const Refusal& refusal) {
      refuse("{}: {}", name, refusal.what());
    }
  };
  add(job.objective.teacher, inputs ? inputs->teacher_folder : fs::path());
  for (const std::string& name : job.objective.group.reward_funcs) {
    const bool is_prepared = inputs && inputs->reward_folders.contains(name);
    add(name, is_prepared ? inputs->reward_folders.at(name) : fs::path());
  }
  return models;
}

void add_other_models(MemoryPlan& plan, const std::vector<ModelConfig>& models,
                      const Layout& layout, int64_t micro_batch_tokens, const Platform& platform) {
  int64_t running = 0;
  for (const ModelConfig& model : models) {
    const FrozenBytes bytes = frozen_bytes(model, {}, layout, platform);
    plan.others += bytes.weights;
    plan.host += bytes.host;
    // A reward model runs between updates, in the room of the trained model's activations.
    const int64_t elements =
        model.is_classifier
            ? 0
            : teaching_activations(model, layout,
                                   divide_up(micro_batch_tokens, layout.mesh.context), platform);
    running = std::max(running, bytes.buffers + elements * element_bytes(layout.policy.compute));
  }
  plan.others += running;
}

void add_grpo_reference(MemoryPlan& plan, const ModelConfig& model, const JobSpec& job,
                        const Layout& layout, const Platform& platform) {
  if (job.objective.kind != ObjectiveKind::grpo || job.objective.beta == 0) return;
  if (!job.adapter.is_used) {
    const FrozenBytes bytes = frozen_bytes(model, job.adapter, layout, platform);
    plan.others += bytes.weights;
    plan.host += bytes.host;
    return;
  }
  // Only the first factors are kept, beside the master weights.
  int64_t& side = layout.policy.offload_optimizer && platform.is_gpu() ? plan.host : plan.others;
  const Footprint footprint(training_shape(model, job.adapter), layout, platform);
  for (const Footprint::Portion& portion : footprint.portions) {
    side += portion.trained / portion.shards * element_bytes(DType::fp32);
  }
}

}  // namespace xlaunch
