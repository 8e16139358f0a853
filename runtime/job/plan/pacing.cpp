#include "runtime/job/plan/pacing.h"

#include <algorithm>

#include "env/base/error.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

const char* generation_setting(const GroupSpec& group) {
  return group.generation_batch ? "generation_batch_size" : "steps_per_generation";
}

// In completions, and rounded down. TRL's step is one of the batches that an update accumulates.
int64_t asked_generation(const JobSpec& job, int64_t global_batch) {
  const GroupSpec& group = job.objective.group;
  const int64_t steps = group.steps_per_generation.value_or(job.batch.accumulation);
  return group.generation_batch.value_or(global_batch * steps / job.batch.accumulation);
}

}  // namespace

Pacing::Pacing(const JobSpec& job, int64_t examples_per_update)
    : global_batch(examples_per_update), rows(examples_per_update) {
  if (job.objective.kind != ObjectiveKind::grpo) return;
  const GroupSpec& group = job.objective.group;
  const int64_t asked = asked_generation(job, global_batch);
  // The weights stay the same within an update, so its generations can as well be one.
  const int64_t completions = group.iterations == 1 ? std::max(asked, global_batch) : asked;
  if (completions < global_batch || completions % global_batch != 0) {
    refuse("{} makes {} completions at once, and an update takes {}; use a multiple of {}",
           job.settings.describe(generation_setting(group)), asked, global_batch,
           group.generation_batch ? global_batch : job.batch.accumulation);
  }
  if (completions % group.size != 0) {
    refuse(
        "batch sizes count completions, and the {} that are sampled at once are no multiple of {}; "
        "change that, or give --global_batch_size {}",
        completions,
        job.settings.has("num_generations") ? job.settings.describe("num_generations")
                                            : fmt::format("num_generations, {}", group.size),
        round_up(global_batch, group.size));
  }
  rows = completions / group.size;
  examples_per_row = group.size;
  passes = group.iterations;
}

int64_t Pacing::updates_from(int64_t taken) const {
  return passes * divide_up(taken * examples_per_row, global_batch);
}

int64_t batch_of_whole_groups(const JobSpec& job, int64_t usual) {
  const GroupSpec& group = job.objective.group;
  if (job.objective.kind != ObjectiveKind::grpo || group.generation_batch ||
      job.settings.has("per_device_train_batch_size") ||
      std::max(asked_generation(job, usual), usual) % group.size == 0) {
    return usual;
  }
  return round_up(usual, group.size);
}

std::string pacing_remark(const JobSpec& job, int64_t global_batch, int64_t teams) {
  if (job.objective.kind != ObjectiveKind::grpo) return "";
  if (asked_generation(job, global_batch) < global_batch) {
    return fmt::format("{} is less than an update, so all of its {} completions are one generation",
                       job.settings.describe(generation_setting(job.objective.group)),
                       global_batch);
  }
  const int64_t usual = job.batch.per_device * job.batch.accumulation * teams;
  if (job.batch.global || global_batch == usual ||
      global_batch != batch_of_whole_groups(job, usual)) {
    return "";
  }
  return fmt::format("an update takes {} completions in place of {}, to hold whole groups of {}",
                     global_batch, usual, job.objective.group.size);
}

}  // namespace xlaunch
