#include "runtime/job/settings/idle_settings.h"

#include <fmt/format.h>

#include "runtime/job/settings/setting.h"

namespace xlaunch {

std::vector<std::string> idle_settings(const JobSpec& job) {
  std::vector<std::string> sentences;
  const auto unless = [&](bool is_used, std::initializer_list<const char*> names,
                          const char* cause) {
    for (const char* name : names) {
      const JobSettings::Value* value = job.settings.find(name);
      if (is_used || value == nullptr || parse_real(value->text) == 0) continue;
      sentences.push_back(fmt::format("{} has no effect beside {}", job.settings.describe(name),
                                      job.settings.describe(cause)));
    }
  };
  const OutputSpec& output = job.output;
  unless(job.optimizer.algorithm == Algorithm::adamw,
         {"adam_beta1", "adam_beta2", "adam_epsilon", "adam_bias_correction"}, "optim");
  unless(output.saving.unit == Interval::Unit::steps, {"save_steps"}, "save_strategy");
  unless(output.evaluation.unit == Interval::Unit::steps, {"eval_steps"}, "eval_strategy");
  unless(output.evaluation.unit != Interval::Unit::never, {"eval_delay"}, "eval_strategy");
  unless(job.watch.profile, {"profile_from", "profile_steps"}, "profile");
  unless(job.watch.tensorboard || job.watch.logging_dir.empty(), {"logging_dir"}, "report_to");
  unless(job.batch.max_steps <= 0, {"num_train_epochs"}, "max_steps");
  if (job.schedule.type == "constant") {
    unless(false, {"warmup_steps", "warmup_ratio"}, "lr_scheduler_type");
  } else {
    unless(job.schedule.warmup_steps == 0, {"warmup_ratio"}, "warmup_steps");
  }
  return sentences;
}

}  // namespace xlaunch
