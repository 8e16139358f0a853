#include "runtime/job/settings/job_spec.h"

#include <cmath>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/settings/table/adapter_settings.h"
#include "runtime/job/settings/table/objective_settings.h"
#include "runtime/job/settings/table/optimizer_settings.h"
#include "runtime/job/settings/table/settings_table.h"
#include "runtime/job/settings/table/stand_in_settings.h"

namespace xlaunch {

namespace {

void store_values(JobSpec& job) {
  for (const SettingGroup& group : settings_table(job)) {
    for (const SettingRow& row : group.settings) {
      if (const Setting* setting = job.settings.find(row.name())) {
        store_setting(row, *setting);
      } else if (!row.fallback.empty()) {
        row.field.store(row.fallback);
      }
    }
  }
}

void check_precision(JobSpec& job) {
  const JobSettings& settings = job.settings;
  const auto conflict = [&](const char* first, const char* second) {
    refuse("{} contradicts {}; keep one", settings.describe(first), settings.describe(second));
  };
  if (settings.is_on("bf16") && settings.is_on("fp16")) conflict("bf16", "fp16");
  if (const Setting* mixed = settings.find("mixed_precision")) {
    for (const char* name : {"bf16", "fp16"}) {
      if (settings.is_on(name) && to_lower(trim(mixed->value)) != name) {
        conflict(name, "mixed_precision");
      }
    }
  }
  // Ruling out bf16 leaves nothing for the hardware to decide.
  if (!job.precision && settings.is("bf16", "false")) job.precision = DType::fp32;
}

// Settings that only matter beside another are refused without it, rather than ignored.
void check_dependents(const JobSpec& job) {
  const auto require = [&](bool met, std::initializer_list<const char*> names, const char* remedy) {
    for (const char* name : names) {
      if (!met && job.settings.has(name)) {
        refuse("{} needs {}; add that, or leave it out", job.settings.describe(name), remedy);
      }
    }
  };
  require(job.precision == DType::fp16,
          {"loss_scale", "initial_scale_power", "loss_scale_window", "hysteresis",
           "consecutive_hysteresis", "min_loss_scale"},
          "--mixed_precision fp16");
  require(job.optimizer.algorithm == Algorithm::sgd, {"sgd_momentum"}, "--optim sgd");
  require(job.optimizer.algorithm != Algorithm::sgd, {"adam_moment_dtype"}, "--optim adamw_torch");
  require(job.optimizer.algorithm == Algorithm::muon,
          {"muon_learning_rate", "muon_momentum", "muon_nesterov", "muon_ns_steps",
           "muon_adjust_lr_fn"},
          "--optim muon");
  require(job.output.patience.has_value(), {"early_stopping_threshold"},
          "--early_stopping_patience");
  if (job.data.packing && job.data.max_length == longest_example) {
    refuse("{} needs the length of a row; give --max_length a number",
           job.settings.describe("packing"));
  }
  require(job.watch.profile || job.settings.has("profile"), {"profile_from", "profile_steps"},
          "--profile");

  const char* evaluation = "--eval_strategy steps or epoch";
  const bool evaluates = job.output.evaluation.unit != Interval::Every::never;
  require(evaluates, {"early_stopping_patience"}, evaluation);
  require(evaluates || !job.output.load_best, {"load_best_model_at_end"}, evaluation);
  require(evaluates || job.output.saving.unit != Interval::Every::best, {"save_strategy"},
          evaluation);
  require(
      !job.layout.offload_param || job.layout.strategy.value_or(Strategy::zero3) == Strategy::zero3,
      {"offload_param"}, "--strategy zero3");
  require(job.layout.recompute || job.layout.recomputed_layers == 0, {"recomputed_layers"},
          "--gradient_checkpointing");
  require(job.layout.recompute || !job.layout.offload_activations, {"offload_activations"},
          "--gradient_checkpointing");
  require(job.layout.expert == 1 || job.layout.tile_tokens == 0, {"tile_tokens"}, "--ep_size 1");
}

void check_intervals(JobSpec& job) {
  OutputSpec& output = job.output;
  for (const auto& [name, interval] : {std::pair{"logging_steps", output.logging},
                                       {"eval_steps", output.evaluation},
                                       {"save_steps", output.saving}}) {
    if (interval.steps > 1 && interval.steps != std::floor(interval.steps)) {
      refuse("{}: use a whole number, or a fraction below 1", job.settings.describe(name));
    }
  }
  if (!job.settings.has("eval_steps")) {
    output.evaluation.steps = output.logging.steps > 0 ? output.logging.steps : 500;
  } else if (!job.settings.has("eval_strategy")) {
    output.evaluation.unit = Interval::Every::steps;
  }
}

void check_streaming(const JobSpec& job) {
  const JobSettings& settings = job.settings;
  if (!job.data.streams || !job.trains) return;
  const auto require = [&](bool is_met, const char* what) {
    if (!is_met) refuse("{} needs {}", settings.describe("streaming"), what);
  };
  require(job.data.is_named(), "data; add --data_path or --dataset_name");
  require(job.objective.kind == ObjectiveKind::sft, "--objective sft; turn it off for the others");
  require(job.batch.max_steps > 0,
          "--max_steps, since the length of a stream is not known; add it");
  require(job.data.max_length < longest_example, "the length of a row; give --max_length a number");
  require(job.data.eval_fraction == 0,
          "held-out data of its own; give --eval_data_path instead of a share of the stream");
  for (const Interval& interval : {job.output.logging, job.output.evaluation, job.output.saving}) {
    require(interval.unit != Interval::Every::epoch,
            "steps, since a stream has no epochs; give that as logging_strategy, eval_strategy and "
            "save_strategy");
  }
}

void check_inputs(const JobSpec& job, DataNeed data) {
  if (!job.trains && job.model.name_or_path.empty()) {
    refuse("{} needs a model to score; add --model_name_or_path",
           job.settings.describe("do_train"));
  }
  if (job.is_quick_start()) return;
  if (job.model.name_or_path.empty()) {
    refuse("{} needs a model; add --model_name_or_path with a Hub id or a folder",
           job.settings.describe(!job.data.path.empty()      ? "data_path"
                                 : !job.data.sources.empty() ? "datasets"
                                                             : "dataset_name"));
  }
  const bool only_scores = !job.trains && job.data.names_held_out();
  if (!job.data.is_named() && !only_scores && data == DataNeed::required) {
    refuse("{} needs data; add --data_path with a file of examples",
           job.settings.describe("model_name_or_path"));
  }
}

}  // namespace

JobSpec make_job_spec(const JobSettings& settings, DataNeed data) {
  JobSpec job;
  job.settings = settings;
  store_values(job);
  check_precision(job);
  resolve_objective(job);
  resolve_adapter(job);
  resolve_optimizer(job);
  resolve_stand_ins(job);
  check_intervals(job);
  check_dependents(job);
  check_inputs(job, data);
  check_streaming(job);
  if (job.batch.max_steps <= 0 && job.batch.epochs == 0) {
    refuse("{} leaves nothing to train; raise it or give --max_steps",
           settings.describe("num_train_epochs"));
  }
  if (job.schedule.warmup_ratio > 1) refuse("{}: use at most 1", settings.describe("warmup_ratio"));
  return job;
}

std::vector<std::string> idle_settings(const JobSpec& job) {
  std::vector<std::string> sentences;
  const auto unless = [&](bool is_used, std::initializer_list<const char*> names,
                          const char* cause) {
    for (const char* name : names) {
      const Setting* value = job.settings.find(name);
      if (is_used || value == nullptr || parse_real(value->value) == 0) continue;
      if (mean_the_same(value->value, "none")) continue;
      sentences.push_back(fmt::format("{} has no effect beside {}", job.settings.describe(name),
                                      job.settings.describe(cause)));
    }
  };
  const OutputSpec& output = job.output;
  unless(job.optimizer.algorithm != Algorithm::sgd,
         {"adam_beta1", "adam_beta2", "adam_epsilon", "adam_bias_correction"}, "optim");
  unless(output.saving.unit == Interval::Every::steps, {"save_steps"}, "save_strategy");
  unless(output.evaluation.unit == Interval::Every::steps, {"eval_steps"}, "eval_strategy");
  unless(output.evaluation.unit != Interval::Every::never, {"eval_delay"}, "eval_strategy");
  unless(job.watch.profile, {"profile_from", "profile_steps"}, "profile");
  unless(job.watch.tensorboard || job.watch.logging_dir.empty(), {"logging_dir"}, "report_to");
  unless(job.watch.mlflow || job.watch.wandb, {"run_name", "project"}, "report_to");
  unless(job.watch.mlflow, {"mlflow_tracking_uri"}, "report_to");
  unless(job.watch.wandb, {"wandb_entity", "wandb_mode"}, "report_to");
  unless(job.push.is_wanted, {"hub_model_id", "hub_revision", "hub_private_repo"}, "push_to_hub");
  unless(job.data.streams, {"buffer_size"}, "streaming");
  unless(job.data.packing || !job.data.packs_in_order, {"packing_in_order"}, "packing");
  unless(job.batch.max_steps <= 0, {"num_train_epochs"}, "max_steps");
  if (job.schedule.type == "constant") {
    unless(false, {"warmup_steps", "warmup_ratio"}, "lr_scheduler_type");
  } else {
    unless(job.schedule.warmup_steps == 0, {"warmup_ratio"}, "warmup_steps");
  }
  return sentences;
}

}  // namespace xlaunch
