#include "runtime/job/settings/table/optimizer_settings.h"

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {

namespace {

std::string optimizer_name(const JobSettings& settings) {
  const Setting* optim = settings.find("optim");
  return optim != nullptr ? to_lower(trim(optim->value)) : "";
}

}  // namespace

SettingGroup muon_settings(MuonSpec& muon) {
  using Scaling = MuonSpec::Scaling;
  return {
      "Muon",
      {
          {{"muon_learning_rate"},
           field::real(muon.learning_rate),
           "",
           "The peak learning rate of Muon's matrices; by default learning_rate"},
          {{"muon_adjust_lr_fn"},
           field::choice(muon.scaling, {{"match_rms_adamw", Scaling::match_rms_adamw},
                                        {"original", Scaling::original},
                                        {"spectral_unclamped", Scaling::spectral_unclamped}}),
           "match_rms_adamw",
           "How a step is scaled by its matrix's shape; the default suits AdamW's rates"},
          {{"muon_momentum"}, field::real(muon.momentum, {.below = 1}), "0.95", "Muon's momentum"},
          {{"muon_nesterov"}, field::boolean(muon.nesterov), "true", "Use Nesterov's momentum"},
          {{"muon_ns_steps"},
           field::integer(muon.steps, 1, 99),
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
