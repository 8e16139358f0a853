#include <algorithm>
#include <cmath>
#include <filesystem>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/plan/plan.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/settings/adapter_settings.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

// The most checkpoints that exist at once, as far as the plan can tell.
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

// The file system that will hold the output folder.
struct Disk {
  std::string folder;
  double free_bytes = 0;
};

// Empty if it does not tell its size, as some network file systems do not.
std::optional<Disk> find_disk(const Plan& plan) {
  namespace fs = std::filesystem;
  // Other hardware has other disks.
  if (plan.situation.hardware.is_assumed) return std::nullopt;
  std::error_code error;
  fs::path nearest = fs::absolute(plan.situation.job.output.folder, error);
  while (!fs::exists(nearest, error) && nearest.has_relative_path()) {
    nearest = nearest.parent_path();
  }
  const fs::space_info space = fs::space(nearest, error);
  if (error || space.capacity == 0) return std::nullopt;
  return Disk{nearest.string(), static_cast<double>(space.available)};
}

// At least, for the final model and so many checkpoints.
double disk_bytes(const Plan& plan, int64_t checkpoints) {
  const JobSpec& job = plan.situation.job;
  return static_cast<double>(training_shape(plan.situation.model, job.adapter).parameter_count()) *
         static_cast<double>(checkpoints * state_bytes_per_parameter(job.optimizer) +
                             element_bytes(job.output.dtype.value_or(DType::bf16)));
}

// A file written for fewer ranks, which DeepSpeed would refuse.
std::optional<std::string> check_batch(const Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const int64_t ranks = plan.chosen.layout.mesh.data_ranks();
  if (!job.batch.global || job.settings.find("per_device_train_batch_size") == nullptr ||
      job.batch.per_device <= divide_up(plan.global_batch, ranks)) {
    return std::nullopt;
  }
  return fmt::format("{} leaves each of {} data ranks at most {} example(s), fewer than {}",
                     job.settings.describe("global_batch_size"), ranks,
                     divide_up(plan.global_batch, ranks),
                     job.settings.describe("per_device_train_batch_size"));
}

std::optional<std::string> describe_savings(const Plan& plan) {
  const LayoutSpec& asked = plan.situation.job.layout;
  const ShardPolicy& policy = plan.chosen.layout.policy;
  std::string flags;
  if (policy.recompute && !asked.recompute) flags += " --gradient_checkpointing";
  if (policy.offload_optimizer && !asked.offload_optimizer) flags += " --offload_optimizer cpu";
  if (policy.offload_param && !asked.offload_param) flags += " --offload_param cpu";
  if (flags.empty()) return std::nullopt;
  return fmt::format("nothing faster fits, so strategy auto adds{}", flags);
}

}  // namespace

std::optional<std::string> check_disk(const Plan& plan) {
  const auto disk = find_disk(plan);
  const int64_t kept = checkpoints_kept(plan);
  if (!disk || disk_bytes(plan, kept) <= disk->free_bytes) return std::nullopt;
  return fmt::format(
      "the model and {} checkpoint(s) need at least {}, and {} has {} free; choose another "
      "--output_dir, or keep fewer with --save_total_limit",
      kept, format_bytes(disk_bytes(plan, kept)), disk->folder, format_bytes(disk->free_bytes));
}

void require_disk(const Plan& plan) {
  const auto disk = find_disk(plan);
  // What an earlier start left there may make room as it goes.
  const JobSpec& job = plan.situation.job;
  if (!disk || job.layout.skip_memory_check || plan.resumed ||
      disk_bytes(plan, 0) <= disk->free_bytes) {
    return;
  }
  refuse(
      "the trained model needs at least {}, and {} has {} free; choose another --output_dir, or "
      "add --skip_memory_check to start anyway",
      format_bytes(disk_bytes(plan, 0)), disk->folder, format_bytes(disk->free_bytes));
}

std::vector<std::string> warnings_about(const Plan& plan) {
  const Situation& situation = plan.situation;
  const JobSpec& job = situation.job;
  const Layout& layout = plan.chosen.layout;
  std::vector<std::string> warnings = adapter_remarks(job);
  if (situation.idle_gpus > 0) {
    warnings.push_back(
        fmt::format("{} of the {} visible GPUs stay idle; use all with --num_processes {}, or name "
                    "yours with --gpu_ids",
                    situation.idle_gpus, situation.idle_gpus + situation.local_workers,
                    situation.nodes * (situation.idle_gpus + situation.local_workers)));
  }
  if (job.precision && job.precision != layout.policy.compute) {
    warnings.push_back(
        fmt::format("{} has no bf16 arithmetic, so fp16 is used instead", situation.hardware.name));
  }
  if (auto savings = describe_savings(plan)) warnings.push_back(std::move(*savings));
  if (const int64_t ranks = layout.mesh.data_ranks();
      ranks > 1 && job.batch.max_steps > 0 && !job.batch.global && !plan.resumed) {
    warnings.push_back(
        fmt::format("with {}, {} data ranks train on {} times the data of one, not in less time; "
                    "--global_batch_size {} would divide one rank's work among them",
                    job.settings.describe("max_steps"), ranks, ranks, plan.global_batch / ranks));
  }
  if (auto batch = check_batch(plan)) warnings.push_back(std::move(*batch));
  if (auto disk = check_disk(plan)) warnings.push_back(std::move(*disk));
  return warnings;
}

}  // namespace xlaunch
