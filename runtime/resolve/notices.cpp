// What a job's user would want to know before it starts, and that does not stop it.

#include <algorithm>
#include <cmath>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/adapter/packed_base.h"
#include "runtime/job/plan/pacing.h"
#include "runtime/job/plan/update_rules.h"
#include "runtime/job/settings/table/adapter_settings.h"
#include "runtime/job/settings/table/optimizer_settings.h"
#include "runtime/resolve/resolve.h"
#include "runtime/resolve/snapshot_plan.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

// Each function below that returns a text gives one notice, or "" if there is no cause for it.

std::string about_idle_gpus(const Machine& machine) {
  if (machine.idle_gpus <= 0) return "";
  const int64_t visible = machine.idle_gpus + machine.ranks_per_node;
  return fmt::format(
      "{} of the {} visible GPUs stay idle; use all with --num_processes {}, or name yours with "
      "--gpu_ids",
      machine.idle_gpus, visible, machine.nodes() * visible);
}

std::string about_other_precision(const Plan& plan) {
  const std::optional<DType>& asked = plan.situation.job.precision;
  if (!asked || asked == plan.precision) return "";
  return fmt::format("{} has no bf16 arithmetic, so {} is used instead",
                     plan.situation.machine.hardware.name, name_of(plan.precision));
}

std::string about_savings(const Plan& plan) {
  const LayoutSpec& asked = plan.situation.job.layout;
  const ShardPolicy& policy = plan.chosen.layout.policy;
  std::string flags;
  if (policy.recompute && !asked.recompute) flags += " --gradient_checkpointing";
  if (policy.offload_activations && !asked.offload_activations) flags += " --offload_activations";
  if (policy.offload_optimizer && !asked.offload_optimizer) flags += " --offload_optimizer cpu";
  if (policy.offload_param && !asked.offload_param) flags += " --offload_param cpu";
  return flags.empty() ? "" : "nothing faster fits, so strategy auto adds" + flags;
}

std::string about_steps(const Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const int64_t ranks = plan.chosen.layout.mesh.teams();
  if (ranks == 1 || job.batch.max_steps <= 0 || job.batch.global ||
      plan.situation.saved.checkpoint) {
    return "";
  }
  return fmt::format(
      "with {}, {} {} train on {} times the data of one, not in less time; "
      "--global_batch_size {} would divide one rank's work among them",
      job.settings.describe("max_steps"), ranks, name_of_teams(job), ranks,
      plan.state.global_batch / ranks);
}

// As in a file that was written for fewer ranks, which DeepSpeed would refuse.
std::string about_small_batch(const Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const int64_t ranks = plan.chosen.layout.mesh.teams();
  const int64_t share = divide_up(plan.state.global_batch, ranks);
  if (!job.batch.global || !job.settings.has("per_device_train_batch_size") ||
      job.batch.per_device <= share) {
    return "";
  }
  return fmt::format("{} leaves each of {} {} at most {} example(s), fewer than {}",
                     job.settings.describe("global_batch_size"), ranks, name_of_teams(job), share,
                     job.settings.describe("per_device_train_batch_size"));
}

std::string about_disk(const Plan& plan) {
  const std::optional<Disk>& disk = plan.situation.machine.disk;
  // Other hardware has other disks.
  if (!disk || plan.situation.machine.hardware.is_assumed) return "";
  const int64_t kept = checkpoints_kept(plan);
  const double needed = disk_bytes(plan.situation, kept);
  if (needed <= disk->free_bytes) return "";
  return fmt::format(
      "the model and {} checkpoint(s) need at least {}, and {} has {} free; choose another "
      "--output_dir, or keep fewer with --save_total_limit",
      kept, format_bytes(needed), disk->folder, format_bytes(disk->free_bytes));
}

std::string about_slow_bf16(const Plan& plan) {
  if (plan.situation.machine.hardware.has_bf16 || plan.precision != DType::bf16) return "";
  return "this CPU has no bf16 instructions, so --mixed_precision no would be faster";
}

std::string about_memory(const Plan& plan) {
  const int64_t available = plan.situation.machine.hardware.memory_bytes;
  if (plan.chosen.memory.total() <= available) return "";
  return fmt::format(
      "each rank needs about {} and {} is free; if it runs out, `xlaunch plan` shows what would "
      "fit",
      format_bytes(plan.chosen.memory.total()), format_bytes(available));
}

}  // namespace

int64_t checkpoints_kept(const Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const Interval& saving = job.output.saving;
  if (saving.unit == Interval::Every::never) return 0;
  double saves = 1;
  if (saving.unit == Interval::Every::epoch && job.batch.max_steps <= 0) saves = job.batch.epochs;
  if (saving.unit == Interval::Every::steps) {
    saves = (saving.steps < 1 ? 1 : static_cast<double>(plan.steps.value_or(1))) / saving.steps;
  }
  const auto count = static_cast<int64_t>(std::ceil(saves));
  // The oldest goes only once the newest is whole.
  const int64_t limit = job.output.save_limit.value_or(0);
  return limit > 0 ? std::min(count, limit + 1) : count;
}

double disk_bytes(const Situation& situation, int64_t checkpoints) {
  const JobSpec& job = situation.job;
  const ModelShape trained = training_shape(situation.model, job.adapter);
  return static_cast<double>(checkpoints) * checkpoint_bytes(job.optimizer, trained) +
         static_cast<double>(trained.parameter_count() *
                             element_bytes(job.output.dtype.value_or(DType::bf16)));
}

std::vector<std::string> Plan::warnings(bool is_quiet) const {
  std::vector<std::string> texts;
  for (const auto& [kind, text] : notices) {
    if (kind == Notice::Kind::warning || (kind == Notice::Kind::hint && !is_quiet)) {
      texts.push_back(text);
    }
  }
  return texts;
}

void add_notices(Plan& plan) {
  using enum Notice::Kind;
  const auto add = [&](Notice::Kind kind, std::string text) {
    if (!text.empty()) plan.notices.push_back({kind, std::move(text)});
  };
  for (std::string& remark : adapter_remarks(plan.situation.job)) add(warning, std::move(remark));
  for (std::string& remark : packed_base_remarks(plan.situation.model, plan.situation.job)) {
    add(warning, std::move(remark));
  }
  if (auto remark = optimizer_remark(plan.situation.job)) add(warning, std::move(*remark));
  add(hint, about_idle_gpus(plan.situation.machine));
  add(warning, about_other_precision(plan));
  add(hint, about_savings(plan));
  add(warning,
      pacing_remark(plan.situation.job, plan.state.global_batch, plan.chosen.layout.mesh.teams()));
  add(hint, about_steps(plan));
  add(hint, about_small_batch(plan));
  add(warning, about_disk(plan));
  add(start, about_slow_bf16(plan));
  add(start, about_memory(plan));
  add(start, plan_snapshots(plan).remark());
}

}  // namespace xlaunch
