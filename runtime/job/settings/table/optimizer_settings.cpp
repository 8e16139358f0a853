#include "runtime/job/settings/table/optimizer_settings.h"

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {

namespace {

using namespace field;

constexpr Range any_number{.from = -std::numeric_limits<double>::infinity()};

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

std::string optimizer_name(const JobSettings& settings) {
  const Setting* optim = settings.find("optim");
  return optim != nullptr ? to_lower(trim(optim->value)) : "";
}

}  // namespace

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

SettingGroup muon_settings(MuonSpec& muon) {
  using Scaling = MuonSpec::Scaling;
  return {"Muon",
          {
              {{"muon_learning_rate"},
               real(muon.learning_rate),
               "",
               "The peak learning rate of Muon's matrices; by default learning_rate"},
              {{"muon_adjust_lr_fn"},
               choice(muon.scaling, {{"match_rms_adamw", Scaling::match_rms_adamw},
                                     {"original", Scaling::original},
                                     {"spectral_unclamped", Scaling::spectral_unclamped}}),
               "match_rms_adamw",
               "How a step is scaled by its matrix's shape; the default suits AdamW's rates"},
              {{"muon_momentum"}, real(muon.momentum, {.below = 1}), "0.95", "Muon's momentum"},
              {{"muon_nesterov"}, boolean(muon.nesterov), "true", "Use Nesterov's momentum"},
              {{"muon_ns_steps"},
               integer(muon.steps, 1, 99),
               "5",
               "Newton-Schulz steps that orthogonalise each update"},
          }};
}

void resolve_optimizer(JobSpec& job) {
  JobSettings& settings = job.settings;
  const std::string name = optimizer_name(settings);
  // No moments have fewer than 8 bits here.
  if ((name.ends_with("_8bit") || name.ends_with("_4bit")) && !settings.has("adam_moment_dtype")) {
    settings.set("adam_moment_dtype", {"8bit", settings.describe("optim")});
    job.optimizer.moments = MomentFormat::coded;
  }

  if (job.optimizer.algorithm != Algorithm::muon || !settings.has("muon_learning_rate")) return;
  if (job.schedule.learning_rate == 0) {
    refuse("{} follows the schedule of {}, which is always 0; raise that",
           settings.describe("muon_learning_rate"), settings.describe("learning_rate"));
  }
  job.optimizer.muon.rate_ratio = job.optimizer.muon.learning_rate / job.schedule.learning_rate;
}

std::optional<std::string> optimizer_remark(const JobSpec& job) {
  const std::string name = optimizer_name(job.settings);
  const MomentFormat moments = job.optimizer.moments;
  const bool is_paged = name.starts_with("paged");
  const bool is_as_named = name.ends_with("_8bit") && moments == MomentFormat::coded;
  if (!name.ends_with("bit") || (is_as_named && !is_paged)) return std::nullopt;
  return fmt::format("{} runs as AdamW with {} moments{}", job.settings.describe("optim"),
                     moments == MomentFormat::coded  ? "8-bit"
                     : moments == MomentFormat::bf16 ? "bf16"
                                                     : "fp32",
                     is_paged ? "; nothing is paged, since memory is planned before the run" : "");
}

}  // namespace xlaunch
