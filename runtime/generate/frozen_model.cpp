#include "runtime/generate/frozen_model.h"

#include <map>
#include <optional>

#include "env/base/file.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/weight_loading.h"
#include "runtime/gguf/gguf.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/plan/frozen_plan.h"

namespace xlaunch {

namespace {

// Collective. Empty for any other folder.
std::optional<Checkpoint> open_if_checkpoint(const fs::path& folder, Agent::Core& agent) {
  if (!is_checkpoint(folder)) return std::nullopt;
  return Checkpoint::open(folder, agent.control(), agent.heartbeat());
}

// Its `weights` have only their shapes, since a checkpoint holds them in slices.
ModelFiles describe_checkpoint(const Checkpoint& checkpoint) {
  ModelFiles files{checkpoint.folder(), read_frozen_config(checkpoint.folder())};
  for (const TypedTensor& typed : checkpoint.manifest().tensors) {
    files.weights[typed.tensor.name].shape = typed.tensor.shape;
  }
  for (const TensorShape& wanted : decoder_shape(files.config).tensors()) {
    const auto found = files.weights.find(wanted.name);
    if (found != files.weights.end() && found->second.shape == wanted.shape) continue;
    refuse("{}: its config.json does not describe its tensors ({} differs); restore that file",
           files.folder.string(), wanted.name);
  }
  return files;
}

// Collective.
SliceReader open_factors(const ModelConfig& config, const AdapterSpec& adapter,
                         Agent::Core& agent) {
  if (!adapter.is_used) return {};
  const ModelShape shape = training_shape(config, adapter);
  const std::optional<Checkpoint> checkpoint = open_if_checkpoint(adapter.path, agent);
  if (!checkpoint) return SliceReader(open_adapter_weights(adapter.path, shape));
  std::map<std::string, Shape> shapes;
  for (const TypedTensor& typed : checkpoint->manifest().tensors) {
    shapes[typed.tensor.name] = typed.tensor.shape;
  }
  check_adapter_shapes(std::move(shapes), shape, adapter.path);
  return *checkpoint->reader(weights_kind);
}

}  // namespace

struct FrozenModel::Parts {
  Parts(Agent::Core& core, Mesh& ranks) : agent(core), mesh(ranks) {}

  Agent::Core& agent;
  Mesh& mesh;
  ModelConfig config;
  std::optional<StageLoop> loop;
  std::optional<LanguageModel> model;
};

FrozenModel::FrozenModel(Agent::Core& agent, Mesh& mesh, const ShardPolicy& policy,
                         const fs::path& folder, const AdapterSpec& adapter,
                         std::function<bool()> should_stop, const fs::path& gguf)
    : parts_(std::make_unique<Parts>(agent, mesh)) {
  const AdapterSpec held = frozen_adapter(adapter);
  const std::optional<Checkpoint> checkpoint = open_if_checkpoint(folder, agent);
  ModelFiles files = checkpoint ? describe_checkpoint(*checkpoint) : open_model_files(folder);
  std::optional<SliceReader> exported;
  if (!gguf.empty()) {
    exported.emplace(read_gguf_weights(gguf, files));
    files.config.packing = {};
  }
  const ModelShape shape = frozen_shape(files.config, held);
  const SliceReader factors = open_factors(files.config, held, agent);
  untie_for_adapter(files, held);
  const SliceReader base = exported     ? *exported
                           : checkpoint ? *checkpoint->reader(weights_kind)
                                        : SliceReader(files.weights);
  const auto read = [&](const Slice& slice, const at::Tensor& values) {
    if (slice.name.ends_with(token_rows_suffix)) {
      read_token_rows(slice, values, files.config, held, base, factors);
    } else {
      (slice.name.starts_with(peft_prefix) ? factors : base).read(slice, values);
    }
  };

  StageLoop& loop = parts_->loop.emplace(shape, mesh, policy, agent.device(), agent.heartbeat(),
                                         std::move(should_stop));
  for (FrozenUnit& unit : loop.frozen_units()) {
    load_frozen(unit, policy.compute, files.weights, read, agent.heartbeat());
  }
  parts_->config = std::move(files.config);
  parts_->model.emplace(parts_->config, loop.parameters(), held.trained_tokens);
}

FrozenModel::~FrozenModel() = default;

ServedModel FrozenModel::served() const {
  return {parts_->agent, parts_->mesh, parts_->loop.value(), parts_->config, parts_->model.value()};
}

}  // namespace xlaunch
