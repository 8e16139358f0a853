#include "runtime/train/setup.h"

#include <fmt/ranges.h>

#include "env/base/text.h"
#include "env/machine/machine.h"
#include "runtime/formats/checksum.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/adapter/trained_tokens.h"
#include "runtime/job/plan/batches.h"
#include "runtime/job/plan/spare_memory.h"

namespace xlaunch {

namespace {

// The config's values and the ends of every tensor: reading all the weights would take too long.
std::string fingerprint_of(const ModelFiles& model) {
  constexpr int64_t sample_bytes = 1024;
  const ModelConfig& config = model.config;
  Checksum checksum;
  checksum.add(fmt::format("{} {}", config.model_type, config.signature));
  for (const auto& [name, stored] : model.weights) {
    const int64_t bytes = element_count(stored.shape) * element_bytes(*stored.dtype);
    std::string sample(std::min(bytes, sample_bytes), '\0');
    const File file = File::open(stored.file);
    checksum.add(name);
    for (const int64_t at : {int64_t{0}, bytes - std::ssize(sample)}) {
      file.read_at(stored.offset + at, sample.data(), sample.size());
      checksum.add(sample);
    }
  }
  return checksum.hex();
}

void require_same(Group& world, const char* what, const std::string& value) {
  const auto values = world.exchange(Checksum().add(value).hex());
  for (size_t rank = 1; rank < values.size(); ++rank) {
    if (values[rank] != values.front()) {
      refuse("ranks 0 and {} have different {}; give every node the same command and files", rank,
             what);
    }
  }
}

// Collective. bf16 counts only if every rank's hardware has it.
DType agree_on_precision(const JobSpec& job, const std::optional<gpu::Card>& card, Group& world) {
  const bool has_bf16 = card ? card->has_bf16 : cpu_has_bf16();
  const bool all_have_bf16 = world.reduce_numbers({has_bf16 ? 0.0 : 1.0}, Reduction::max)[0] == 0;
  if (!all_have_bf16 && job.precision == DType::bf16 && world.rank() == 0) {
    print_notice(
        card ? "not every GPU has bf16, so this trains in fp16 with loss scaling"
             : "this CPU has no bf16 instructions, so --mixed_precision no would be faster");
  }
  return choose_precision(job.precision, card ? Processor::gpu : Processor::cpu, all_have_bf16);
}

// A limit on the allocator does not choose the layout, but it bounds what is spent on speed. So do
// fixed segments, of which micro-batches of uneven length leave pieces unusable.
int64_t spendable_bytes(const gpu::Card& card) {
  return card.has_expandable_segments ? card.tensor_limit_bytes : card.tensor_limit_bytes / 10 * 7;
}

}  // namespace

Setup::Setup(Agent::Core& agent, JobSpec spec, Inputs prepared)
    : job(with_trained_tokens(std::move(spec), prepared.trained_tokens)),
      inputs(std::move(prepared)),
      output(job.output.folder),
      model(open_model_files(inputs.model_folder)),
      shape(training_shape(model.config, job.adapter)),
      examples(inputs.train_examples) {
  Group& world = agent.control();
  if (!inputs.eval_examples.empty()) held_out.emplace(inputs.eval_examples);
  state = {.model_fingerprint = fingerprint_of(model),
           .data_fingerprint = examples.fingerprint(),
           .held_out_fingerprint = held_out ? held_out->fingerprint() : "",
           .settings = RunRecord::settings_of(job)};
  untie_for_adapter(model, job.adapter);
  describe_result(world.rank() == 0);
  require_same(world, "settings", fmt::format("{} {}", state.settings, job.output.resume));
  require_same(world, "models", state.model_fingerprint);
  require_same(world, "data", state.data_fingerprint + state.held_out_fingerprint);

  lock_ = std::make_unique<FolderLock>(output, world);
  const std::string launch_id =
      world.exchange(get_variable(launch_id_variable).value_or("")).front();
  // An attempt that died before commit() left no record, and the next starts as it would have.
  const auto restarted =
      agent.env().attempt > 0 ? RunRecord::of_earlier_attempt(job, launch_id) : std::nullopt;
  is_restart_ = restarted.has_value();
  find_checkpoint(agent);
  if (checkpoint && keep_saved_tokens(job, checkpoint->folder(), world.rank() == 0)) {
    shape = training_shape(model.config, job.adapter);
    tensors.clear();
    describe_result(world.rank() == 0);
  }
  if (checkpoint) {
    keep_saved_tie(world.rank() == 0);
    continue_state(agent);
  }

  choose_batch(std::max<int64_t>(world.size() / job.layout.tensor, 1), restarted,
               world.rank() == 0);
  look_for_ending();
  if (has_nothing_left) return;
  choose_layout(agent, restarted);
  record = RunRecord::describe(job);
  record.launch_id = launch_id;
  record.global_batch = state.global_batch;
  record.world_size = world.size();
  record.strategy = name_of(layout.strategy);
  record.micro_batch_tokens = micro_batch_tokens;
  record.fingerprint = fingerprint();
}

void Setup::describe_result(bool writes) {
  for (const TensorShape& tensor : shape.tensors()) {
    // An adapter's factors are not in the model's files.
    const auto stored =
        model.weights.find(tensor.name.substr(job.adapter.is_used ? peft_prefix.size() : 0));
    const DType own = stored == model.weights.end() ? DType::fp32 : *stored->second.dtype;
    tensors.push_back({tensor, job.output.dtype.value_or(own)});
  }
  if (!writes) return;
  companions = read_companions(model.folder);
  if (!job.adapter.is_used) return;
  // With a config.json, transformers would take the folder for a whole model.
  companions.erase("config.json");
  companions[adapter_config_file] = make_adapter_config(
      model.config, job.adapter, inputs.built_in_model ? model.folder.string() : inputs.model_name,
      inputs.model_commit);
}

// Earlier releases kept a head tied even if it was stored with other values. Their runs go on so.
void Setup::keep_saved_tie(bool speaks) {
  const auto saved = RunState::parse(checkpoint->manifest().driver_state);
  if (!saved || saved->model_fingerprint == state.model_fingerprint) return;
  ModelFiles tied = open_model_files(inputs.model_folder);
  tied.config.tied_head = true;
  tied.weights.erase(tied.config.names.head + ".weight");
  if (fingerprint_of(tied) != saved->model_fingerprint) return;

  model = std::move(tied);
  shape = training_shape(model.config, job.adapter);
  state.model_fingerprint = saved->model_fingerprint;
  untie_for_adapter(model, job.adapter);
  tensors.clear();
  describe_result(speaks);
  if (!speaks) return;
  notice("the checkpoint was trained with {} tied, so it stays tied", model.config.names.head);
  if (job.adapter.is_used) return;
  companions["config.json"] = read_file(checkpoint->folder() / "config.json", size_t{1} << 20);
}

// The global batch defines the result, so it outlasts any change in the number of ranks.
void Setup::choose_batch(int64_t data_ranks, const std::optional<RunRecord>& restarted,
                         bool speaks) {
  const int64_t saved = state.global_batch;
  if (restarted) {
    state.global_batch = restarted->global_batch;
  } else if (!checkpoint) {
    state.global_batch = global_batch_size(job, data_ranks);
  } else if (job.batch.global) {
    state.global_batch = *job.batch.global;
    if (speaks && saved != state.global_batch) {
      notice("the global batch changes from {} to {}", saved, state.global_batch);
    }
  } else if (speaks && saved != global_batch_size(job, data_ranks)) {
    notice("keeping the checkpoint's global batch of {}; --global_batch_size would change it",
           saved);
  }
  micro_batch_tokens =
      xlaunch::micro_batch_tokens(job, state.global_batch, data_ranks, examples.longest());
  if (held_out) eval_batch_tokens = job.batch.eval_per_device * held_out->longest();
}

void Setup::choose_layout(Agent::Core& agent, const std::optional<RunRecord>& restarted) {
  Group& world = agent.control();
  const auto least = [&](int64_t own) {
    return -static_cast<int64_t>(
        world.reduce_numbers({-static_cast<double>(own)}, Reduction::max)[0]);
  };
  if (agent.device().is_cuda()) card = gpu::card();
  const int64_t local_ranks = agent.env().local_world_size;
  platform = {card ? Processor::gpu : Processor::cpu, least(local_ranks),
              least(agent.has_nvlink() ? 1 : 0) == 1};
  const int64_t data_ranks = std::max<int64_t>(world.size() / job.layout.tensor, 1);
  const auto may_accumulate = [&] {
    return can_accumulate(inputs.train_size, state.global_batch, data_ranks, micro_batch_tokens);
  };
  Demand demand{.compute = agree_on_precision(job, card, world),
                .world_size = world.size(),
                .micro_batch_tokens = micro_batch_tokens,
                .accumulates = micro_batches_per_update(inputs.train_size, state.global_batch,
                                                        data_ranks, micro_batch_tokens) > 1,
                .available_bytes =
                    least(card ? card->available_bytes : available_memory_bytes() / local_ranks),
                .platform = platform,
                .can_accumulate = may_accumulate()};

  // Free memory varies, and a restart must not round differently because of it.
  const bool repeats = restarted && restarted->world_size == world.size();
  for (const Strategy strategy : all_strategies) {
    if (repeats && restarted->strategy == name_of(strategy)) demand.earlier_choice = strategy;
  }
  const std::array chosen_for{world.size(), state.global_batch, micro_batch_tokens};
  std::optional<int64_t> earlier_tokens = repeats ? restarted->micro_batch_tokens : std::nullopt;
  if (state.micro_batch.chosen_for == chosen_for) earlier_tokens = state.micro_batch.tokens;

  Demand spendable = demand;
  if (card) spendable.available_bytes = least(spendable_bytes(*card));
  const Arrangement arranged =
      use_spare_memory(job, model.config, xlaunch::choose_layout(job, model.config, demand),
                       spendable, {inputs.train_size, state.global_batch}, earlier_tokens);
  layout = arranged.layout;
  micro_batch_tokens = arranged.micro_batch_tokens;
  state.micro_batch = {chosen_for, micro_batch_tokens};
  memory = plan_memory(model.config, layout, job, micro_batch_tokens, platform, may_accumulate());
  if (memory.total() > demand.available_bytes && world.rank() == 0) {
    notice(
        "each rank needs about {} and {} is free; if it runs out, `xlaunch plan` shows what "
        "would fit",
        format_bytes(static_cast<double>(memory.total())),
        format_bytes(static_cast<double>(demand.available_bytes)));
  }
}

}  // namespace xlaunch
