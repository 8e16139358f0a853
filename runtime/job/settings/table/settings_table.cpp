#include "runtime/job/settings/table/settings_table.h"

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/settings/table/adapter_settings.h"
#include "runtime/job/settings/table/objective_settings.h"
#include "runtime/job/settings/table/optimizer_settings.h"
#include "runtime/job/settings/table/stand_in_settings.h"
#include "runtime/job/settings/table/watch_settings.h"

namespace xlaunch {

namespace {

using namespace field;

constexpr int64_t most_ranks = 1 << 20;
constexpr int64_t most_rows = 1 << 24;
constexpr Range any_number{.from = -std::numeric_limits<double>::infinity()};

// `--bf16` and `--fp16`; make_job_spec checks them against each other and `mixed_precision`.
Field precision_switch(std::optional<DType>& target, DType dtype) {
  return {Field::Kind::boolean, "", "true or false", [&target, dtype](std::string_view text) {
            const auto value = parse_boolean(text);
            if (value == true) target = dtype;
            return value.has_value();
          }};
}

// Scripts pass on transformers' default, which is None.
Field switch_or_none(bool& target) {
  Field field = boolean(target);
  field.store = [store = field.store](std::string_view text) {
    const std::string word = to_lower(trim(text));
    return store(word == "none" || word == "null" || word.empty() ? "false" : text);
  };
  return field;
}

// transformers also takes a boolean: true is the newest checkpoint.
Field resume_point(std::string& target) {
  return {Field::Kind::text, "auto|PATH", "auto or a checkpoint's folder",
          [&target](std::string_view text) {
            if (text == "None") text = "false";
            const auto value = text.size() > 1 ? parse_boolean(text) : std::nullopt;
            target = !value ? text : *value ? "auto" : "";
            return !text.empty();
          }};
}

// job/plan/schedule.cpp has a curve for each.
Field schedule_type(std::string& target) {
  const std::vector<std::string_view> names = {"linear",
                                               "cosine",
                                               "constant",
                                               "constant_with_warmup",
                                               "cosine_with_restarts",
                                               "cosine_with_min_lr",
                                               "cosine_warmup_with_min_lr",
                                               "polynomial",
                                               "inverse_sqrt",
                                               "warmup_stable_decay",
                                               "WarmupLR",
                                               "WarmupDecayLR",
                                               "WarmupCosineLR"};
  return one_of(names, [&target, names](size_t i) { target = names[i]; });
}

Field offload(bool& target) {
  return choice(target, {{"none", false}, {"cpu", true}});
}

Field layer_count(std::optional<int64_t>& target) {
  return {Field::Kind::text, "N|all", "a number of layers, or all",
          [&target](std::string_view text) {
            target = text == "all" ? all_layers : parse_integer(text);
            return target >= 0;
          }};
}

SettingGroup batch_settings(JobSpec& job) {
  BatchSpec& batch = job.batch;
  return {
      "Batches",
      {
          {{"global_batch_size"},
           integer(batch.global, 1, most_rows),
           "",
           "Examples per update, whatever the number of ranks"},
          {{"per_device_train_batch_size", "per_gpu_train_batch_size"},
           integer(batch.per_device, 1, most_rows),
           "8",
           "Examples of full length that a rank must have room for at once"},
          {{"gradient_accumulation_steps"},
           integer(batch.accumulation, 1, 1 << 16),
           "1",
           "Such batches per update; they run together as far as memory allows"},
          {{"micro_batch_tokens"},
           integer(batch.micro_batch_tokens, 1),
           "",
           "The most tokens that a rank holds at once, instead of a number chosen from the batch "
           "size and the free memory"},
          {{"share_prefixes"},
           boolean(batch.shares_prefixes),
           "true",
           "Run the tokens that rows begin with in common only once; the result is the same, to "
           "rounding"},
          {{"per_device_eval_batch_size", "per_gpu_eval_batch_size"},
           integer(batch.eval_per_device, 1, most_rows),
           "8",
           "The batch size for evaluation"},
          {{"num_train_epochs"}, real(batch.epochs, {.below = 1e9}), "3", "Passes over the data"},
          {{"max_steps"},
           integer(batch.max_steps, -1),
           "-1",
           "Updates in all; if positive, replaces num_train_epochs"},
          {{"shuffle"},
           boolean(batch.shuffle),
           "true",
           "A new order every epoch; false keeps the file's order"},
          {{"dataloader_drop_last"},
           boolean(batch.drop_last),
           "false",
           "Leave out each epoch's short last batch"},
          {{"seed"}, integer(job.seed, 0), "42", "Seeds order, dropout and rounding"},
          {{"portable_dropout"},
           boolean(job.portable_dropout),
           "false",
           "On a GPU, draw attention's dropout masks as the CPU does, the same on every layout; "
           "this is several times slower"},
          {{"data_seed"}, integer(batch.data_seed, 0), "", "Seeds the order instead of seed"},
      }};
}

SettingGroup optimizer_settings(JobSpec& job) {
  OptimizerSpec& optimizer = job.optimizer;
  ScheduleSpec& schedule = job.schedule;
  return {
      "Optimizer",
      {
          {{"learning_rate"},
           real(schedule.learning_rate),
           "5e-5",
           "The peak learning rate; by default 1e-4 for reward, and 1e-6 for the other objectives "
           "but sft"},
          {{"lr_scheduler_type"},
           schedule_type(schedule.type),
           "linear",
           "The schedule; the capitalised ones are DeepSpeed's"},
          {{"lr_scheduler_kwargs"},
           mapping(schedule.arguments),
           "",
           "The schedule's own arguments"},
          {{"warmup_steps"},
           real(schedule.warmup_steps, {.below = 1e12}),
           "0",
           "Warm-up updates; below 1, a fraction of all updates"},
          {{"warmup_ratio"},
           real(schedule.warmup_ratio),
           "0",
           "Warm-up as a fraction of all updates"},
          {{"max_warmup_steps"},
           integer(schedule.max_warmup_steps, 0),
           "",
           "The most updates that such a fraction may come to"},
          {{"optim"},
           choice(optimizer.algorithm, {{"adamw_torch", Algorithm::adamw},
                                        {"adamw_torch_fused", Algorithm::adamw},
                                        {"adamw", Algorithm::adamw},
                                        {"adamw_hf", Algorithm::adamw},
                                        {"adamw_apex_fused", Algorithm::adamw},
                                        {"paged_adamw_32bit", Algorithm::adamw},
                                        {"paged_adamw_8bit", Algorithm::adamw},
                                        {"adamw_8bit", Algorithm::adamw},
                                        {"adamw_bnb_8bit", Algorithm::adamw},
                                        {"adamw_torch_8bit", Algorithm::adamw},
                                        {"adamw_torch_4bit", Algorithm::adamw},
                                        {"muon", Algorithm::muon},
                                        {"sgd", Algorithm::sgd}}),
           "adamw_torch",
           "The optimizer; a name that ends in 8bit or 4bit sets adam_moment_dtype 8bit"},
          {{"weight_decay"},
           real(optimizer.weight_decay),
           "0",
           "Decay of all but norms and biases"},
          {{"weight_decay_all"},
           boolean(optimizer.decay_all),
           "false",
           "Decay norms and biases too, as DeepSpeed's own optimizers do"},
          {{"adam_bias_correction"},
           boolean(optimizer.bias_correction),
           "true",
           "Correct AdamW's moments for having started at zero"},
          {{"adam_beta1"}, real(optimizer.beta1, {.below = 1}), "0.9", "AdamW's first beta"},
          {{"adam_beta2"}, real(optimizer.beta2, {.below = 1}), "0.999", "AdamW's second beta"},
          {{"adam_epsilon"}, real(optimizer.epsilon, {.from = 1e-30}), "1e-8", "AdamW's epsilon"},
          {{"adam_moment_dtype"},
           choice(optimizer.moments, {{"fp32", MomentFormat::fp32},
                                      {"bf16", MomentFormat::bf16},
                                      {"8bit", MomentFormat::coded}}),
           "fp32",
           "bf16 halves AdamW's moments, and rounds them stochastically; 8bit is bitsandbytes' "
           "form"},
          {{"sgd_momentum"}, real(optimizer.momentum, {.below = 1}), "0", "SGD's momentum"},
          {{"max_grad_norm"},
           real(optimizer.max_grad_norm, any_number),
           "1",
           "Clip the gradient to this norm; 0 turns clipping off"},
          {{"router_aux_loss_coef"},
           real(job.balance_weight, {.below = 1e6}),
           "",
           "The weight of the experts' balance loss; by default, the model's own. 0 turns it off"},
      }};
}

SettingGroup precision_settings(JobSpec& job) {
  LossScaleSpec& scale = job.loss_scale;
  return {"Precision",
          {
              {{"mixed_precision"},
               choice(job.precision,
                      {{"no", DType::fp32}, {"bf16", DType::bf16}, {"fp16", DType::fp16}}),
               "",
               "no is fp32; by default bf16 where the hardware has it, else fp32"},
              {{"bf16"},
               precision_switch(job.precision, DType::bf16),
               "",
               "The same as mixed_precision bf16"},
              {{"fp16"},
               precision_switch(job.precision, DType::fp16),
               "",
               "The same as mixed_precision fp16"},
              {{"tf32"},
               switch_or_none(job.tf32),
               "false",
               "Multiply fp32 matrices in TF32, on GPUs from compute capability 8.0"},
              {{"loss_scale"},
               real(scale.fixed, {.below = 1e30}),
               "0",
               "fp16's loss scale; 0 is dynamic"},
              {{"initial_scale_power"},
               integer(scale.initial_power, 0, 64),
               "16",
               "A dynamic scale starts at 2 to this power"},
              {{"loss_scale_window"},
               integer(scale.window, 1),
               "2000",
               "Updates without overflow before the scale doubles"},
              {{"hysteresis"},
               integer(scale.hysteresis, 1, 100),
               "1",
               "Overflows before the scale halves"},
              {{"consecutive_hysteresis"},
               boolean(scale.consecutive_hysteresis),
               "false",
               "Count only overflows in a row towards hysteresis"},
              {{"min_loss_scale"},
               real(scale.minimum, {.from = 1e-30, .below = 1e30}),
               "1",
               "The lowest that a dynamic scale falls to"},
          }};
}

SettingGroup layout_settings(JobSpec& job) {
  LayoutSpec& layout = job.layout;
  return {
      "Layout",
      {
          {{"strategy"},
           choice(layout.strategy, {{"auto", std::nullopt},
                                    {"ddp", Strategy::ddp},
                                    {"zero1", Strategy::zero1},
                                    {"zero2", Strategy::zero2},
                                    {"zero3", Strategy::zero3}}),
           "auto",
           "What is sharded; auto takes the fastest that fits"},
          {{"dp_replicate_size"},
           integer(layout.replicate, 1, most_ranks),
           "",
           "Replicas of the model"},
          {{"dp_shard_size"},
           integer(layout.shard, 1, most_ranks),
           "",
           "Ranks that share one replica's state"},
          {{"tp_size"}, integer(layout.tensor, 1, most_ranks), "1", "Ranks that split each layer"},
          {{"ep_size"},
           integer(layout.expert, 1, most_ranks),
           "1",
           "Data ranks that each layer's experts are spread over"},
          {{"cp_size"},
           integer(layout.context, 1, most_ranks),
           "1",
           "Data ranks that split each row among them"},
          {{"gradient_checkpointing", "activation_checkpointing"},
           boolean(layout.recompute),
           "false",
           "Recompute layers' activations instead of keeping them, as far as memory is short"},
          {{"recomputed_layers"},
           layer_count(layout.recomputed_layers),
           "",
           "How many layers that is, instead of a number chosen from the free memory"},
          {{"remake_activations"},
           boolean(layout.remake),
           "",
           "Compute the outputs of norms and of the MLP's activation again instead of keeping "
           "them; by default, only if memory is short"},
          {{"tile_tokens"},
           integer(layout.tile_tokens, 0, 1 << 30),
           "",
           "The most tokens that a layer's MLP and its norms take at a time, or 0 for all; by "
           "default 4096 on a CPU and 16384 on a GPU"},
          {{"offload_activations"},
           boolean(layout.offload_activations),
           "false",
           "Keep the inputs of recomputed layers on the host, or from a CPU on the local disk; "
           "needs gradient_checkpointing"},
          {{"offload_optimizer"},
           offload(layout.offload_optimizer),
           "none",
           "Keep master weights and optimizer state on the host"},
          {{"offload_param"},
           offload(layout.offload_param),
           "none",
           "Keep weights on the host between uses; needs zero3"},
          {{"reduce_dtype"},
           choice(layout.reduces_in_fp32, {{"auto", false}, {"fp32", true}}),
           "auto",
           "How gradients travel between ranks; auto is bf16 over a network or PCIe under 16-bit "
           "precision, and else fp32"},
          {{"skip_memory_check"},
           boolean(layout.skip_memory_check),
           "false",
           "Start even if the plan says that the job does not fit"},
          {{"use_cpu", "no_cuda"}, boolean(job.use_cpu), "false", "The same as --cpu"},
          {{"ddp_timeout"},
           integer(job.collective_timeout_seconds, 1, 1 << 20),
           "1800",
           "Seconds that a rank waits for its peers"},
      }};
}

// The launcher reads these and hands on only what follows from them, so no field holds them.
SettingGroup launcher_settings() {
  const auto source = [](Field::Kind kind, const char* placeholder) {
    return Field{kind, placeholder, placeholder, [](std::string_view) { return true; }};
  };
  const Field json = source(Field::Kind::text, "FILE|JSON");
  return {"Other tools' files, and other hardware",
          {
              {{"deepspeed"}, json, "", "A DeepSpeed config"},
              {{"fsdp"},
               source(Field::Kind::boolean, "[OPTIONS]"),
               "",
               R"(Shard as FSDP does; alone, or with options such as "full_shard offload")"},
              {{"fsdp_config"}, json, "", "FSDP's settings, of version 1 or 2"},
              {{"parallelism_config"}, json, "", "accelerate's mesh sizes"},
              {{"assume_device"},
               source(Field::Kind::text, "NAME"),
               "",
               "For `xlaunch plan`: GPUs such as rtx3090, v100-32gb, a100-40gb or h100"},
              {{"assume_host_memory"},
               source(Field::Kind::text, "GIB"),
               "",
               "With assume_device: each node's memory, which offloaded state must fit"},
          }};
}

SettingGroup output_settings(OutputSpec& output) {
  using Every = Interval::Every;
  const auto unit = [](Interval& interval) {
    return choice(interval.unit,
                  {{"no", Every::never}, {"steps", Every::steps}, {"epoch", Every::epoch}});
  };
  const auto steps = [](Interval& interval) {
    return real(interval.steps, {.from = 1e-9, .below = 1e12});
  };
  return {
      "Results",
      {
          {{"output_dir"},
           text(output.folder, "FOLDER"),
           "trainer_output",
           "Where the model, checkpoints and metrics go"},
          {{"overwrite_output_dir"},
           boolean(output.overwrite),
           "false",
           "Replace an earlier run's results"},
          {{"save_dtype"},
           choice(output.dtype, {{"auto", std::nullopt},
                                 {"fp32", DType::fp32},
                                 {"bf16", DType::bf16},
                                 {"fp16", DType::fp16}}),
           "auto",
           "The final model's dtype; auto is the input's"},
          {{"logging_strategy"}, unit(output.logging), "steps", "When metrics.jsonl gets a line"},
          {{"logging_steps"},
           steps(output.logging),
           "",
           "Updates between lines; below 1, a fraction of all updates. By default 1 to 500, so "
           "that the run has a curve"},
          {{"logging_first_step"},
           boolean(output.log_first_step),
           "false",
           "Log the first update too"},
          {{"eval_strategy", "evaluation_strategy"},
           unit(output.evaluation),
           "no",
           "When held-out loss is measured, besides before and after"},
          {{"eval_steps"},
           steps(output.evaluation),
           "",
           "Updates between evaluations; by default logging_steps if that is given, or else 500"},
          {{"eval_delay"},
           real(output.eval_delay),
           "0",
           "Updates or epochs, as eval_strategy counts, before the first evaluation that is due"},
          {{"save_strategy"},
           choice(output.saving.unit, {{"no", Every::never},
                                       {"steps", Every::steps},
                                       {"epoch", Every::epoch},
                                       {"best", Every::best}}),
           "steps",
           "When a checkpoint is saved"},
          {{"save_steps"}, steps(output.saving), "500", "Updates between checkpoints"},
          {{"save_total_limit"},
           integer(output.save_limit, 0),
           "",
           "Checkpoints to keep; by default, or with 0, all"},
          {{"snapshots"},
           choice(output.snapshots, {{"auto", SnapshotPlace::memory},
                                     {"disk", SnapshotPlace::disk},
                                     {"checkpoints", SnapshotPlace::checkpoints},
                                     {"no", SnapshotPlace::nowhere}}),
           "auto",
           "Where the state is kept between checkpoints, so that a fault costs little; auto is the "
           "host's memory if it has room"},
          {{"load_best_model_at_end"},
           boolean(output.load_best),
           "false",
           "The final model is the one with the lowest held-out loss"},
          {{"early_stopping_patience"},
           integer(output.patience, 1),
           "",
           "Stop after this many evaluations without improvement"},
          {{"early_stopping_threshold"},
           real(output.patience_threshold),
           "0",
           "The fall in held-out loss that counts as improvement"},
          {{"resume_from_checkpoint"},
           resume_point(output.resume),
           "",
           "auto takes the newest whole checkpoint, or starts afresh"},
          {{"ignore_data_skip"},
           boolean(output.ignore_data_skip),
           "false",
           "Allow resuming on other data, which then starts from its beginning"},
      }};
}

}  // namespace

std::vector<SettingGroup> settings_table(JobSpec& job) {
  std::vector<SettingGroup> table = input_settings(job);
  for (SettingGroup& group : objective_settings(job.objective)) table.push_back(std::move(group));
  table.push_back(adapter_settings(job.adapter));
  table.push_back(batch_settings(job));
  table.push_back(optimizer_settings(job));
  table.push_back(muon_settings(job.optimizer.muon));
  table.push_back(precision_settings(job));
  table.push_back(layout_settings(job));
  table.push_back(output_settings(job.output));
  table.push_back(watch_settings(job.watch));
  table.push_back(push_settings(job.push));
  table.push_back(stand_in_settings(job));
  table.push_back(launcher_settings());
  return table;
}

const std::vector<SettingGroup>& training_rows() {
  static JobSpec unused;
  static const std::vector<SettingGroup> table = settings_table(unused);
  return table;
}

const SettingRow* find_training_row(std::string_view name) {
  for (const SettingGroup& group : training_rows()) {
    if (const SettingRow* row = find_row(group.settings, name)) return row;
  }
  return nullptr;
}

void store_setting(const SettingRow& row, const Setting& setting) {
  try {
    if (row.field.store(setting.value)) return;
  } catch (const Refusal& cause) {
    refuse("{}: {}: {}", setting.source, row.name(), cause.what());
  }
  refuse("{}: {:?} is no value for {}; use {}", setting.source, setting.value, row.name(),
         row.field.expected);
}

}  // namespace xlaunch
