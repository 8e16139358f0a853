#include "runtime/train/setup.h"

#include <fmt/ranges.h>

#include "runtime/formats/digest.h"
#include "runtime/formats/packed_weights.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/model/classifier.h"
#include "runtime/job/plan/other_models.h"
#include "runtime/resolve/snapshot_plan.h"
#include "runtime/train/agreed_machine.h"

namespace xlaunch {

namespace {

void append_ends(Digest& digest, const StoredTensor& stored) {
  constexpr int64_t sample_bytes = 1024;
  if (!stored.pieces.empty()) {
    append_ends(digest, stored.pieces.front());
    return append_ends(digest, stored.pieces.back());
  }
  if (stored.packed) {
    append_ends(digest, stored.packed->codes);
    return append_ends(digest, stored.packed->scales);
  }
  std::string sample(std::min(stored.bytes, sample_bytes), '\0');
  const File file = File::open(stored.file);
  for (const int64_t at : {int64_t{0}, stored.bytes - std::ssize(sample)}) {
    file.read_at(stored.offset + at, sample.data(), sample.size());
    digest.append(sample);
  }
}

// The config's values and the ends of every tensor: reading all the weights would take too long.
std::string fingerprint_of(const ModelFiles& model) {
  const ModelConfig& config = model.config;
  Digest digest;
  digest.append(fmt::format("{} {}", config.model_type, config.signature));
  for (const auto& [name, stored] : model.weights) {
    // A new head comes from the seed, which a resumed run may change.
    if (stored.file.filename() != new_score_file) append_ends(digest.append(name), stored);
  }
  return digest.checksum();
}

void require_same(Group& world, const char* what, const std::string& value) {
  const auto values = world.exchange(Digest().append(value).checksum());
  for (size_t rank = 1; rank < values.size(); ++rank) {
    if (values[rank] != values.front()) {
      refuse("ranks 0 and {} have different {}; give every node the same command and files", rank,
             what);
    }
  }
}

}  // namespace

Setup::Setup(Agent::Core& agent, JobSpec spec, Inputs prepared)
    : plan{.situation = {.job = std::move(spec), .inputs = std::move(prepared)}},
      output(job.output.folder),
      model(open_model_files(inputs.model_folder)),
      examples(inputs.train_examples) {
  Group& world = agent.control();
  if (!inputs.eval_examples.empty()) held_out.emplace(inputs.eval_examples);
  const bool leads_node = world.rank() == (vault ? vault->terms().first_rank : 0);
  if (leads_node) companions = read_companions(model.folder);
  if (agent.device().is_cuda()) card = gpu::card();
  Situation& given = plan.situation;
  given.model = model.config;
  given.other_models = read_other_models(job, inputs);
  given.model_fingerprint = fingerprint_of(model);
  if (!inputs.teacher_folder.empty()) {
    given.model_fingerprint += fingerprint_of(open_model_files(inputs.teacher_folder));
  }
  require_same(world, "settings",
               fmt::format("{} {}", RunRecord::settings_of(job), job.output.resume));
  require_same(world, "models", given.model_fingerprint);
  require_same(world, "data", inputs.train_fingerprint + inputs.eval_fingerprint);
  open_saved(agent);

  given.machine = agree_on_machine(agent, card, vault ? &*vault : nullptr);
  plan = resolve(given);
  if (plan.objection) throw Refusal(*plan.objection);
  if (vault && plan_snapshots(plan).place != SnapshotPlace::memory) {
    // The plan has counted on their memory. The slot that is about to be read must wait.
    for (const SnapshotSlot& slot : vault->slots_of(agent.env().rank)) {
      if (slot.medium() == Medium::memory && !slot.label()) slot.release();
    }
  }
  open_best(agent);
  plan.has_nothing_left = leave_if_finished();
  for (const auto& [kind, text] : plan.notices) {
    if (kind == Notice::Kind::start && world.rank() == 0) print_notice(text);
  }
  describe_result(leads_node);
}

void Setup::describe_result(bool writes) {
  shape = training_shape(model.config, job.adapter);
  untie_for_adapter(model, job.adapter);
  for (const TensorShape& tensor : shape.tensors()) {
    if (!job.adapter.is_used) {
      tensors.push_back(model.as_stored(tensor, job.output.dtype));
      continue;
    }
    // An adapter's factors are not in the model's files.
    const auto stored = model.weights.find(tensor.name.substr(peft_prefix.size()));
    const DType own = stored == model.weights.end() ? DType::fp32 : *stored->second.dtype;
    tensors.push_back({tensor, job.output.dtype.value_or(own)});
  }
  if (!writes || !job.adapter.is_used) return;
  // With a config.json, transformers would take the folder for a whole model.
  companions.erase("config.json");
  companions[adapter_config_file] = make_adapter_config(
      model.config, job.adapter, inputs.built_in_model ? model.folder.string() : inputs.model_name,
      inputs.model_commit);
}

}  // namespace xlaunch
