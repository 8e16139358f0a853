#include "launcher/plan/job_request.h"

#include <set>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/cuda.h"
#include "env/machine/gpus.h"
#include "env/machine/machine.h"
#include "env/process/spawn.h"
#include "env/worker/local_disk.h"
#include "env/worker/vault.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/options/flag_table.h"
#include "launcher/options/flags.h"
#include "launcher/plan/hardware.h"
#include "launcher/plan/stored_settings.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/adapter_targets.h"
#include "runtime/job/import/accelerate.h"
#include "runtime/job/model/classifier.h"
#include "runtime/job/plan/other_models.h"
#include "runtime/job/plan/schedule.h"
#include "runtime/job/settings/given_settings.h"
#include "runtime/job/settings/table/stand_in_settings.h"

namespace xlaunch {
namespace {

// --gpu_ids may name some that only other machines have.
bool has_gpus(const LaunchOptions& launch) {
  return !launch.gpus.empty() && !installed_gpus().cards.empty();
}

std::string why_not_on_gpus(const LaunchOptions& launch) {
  if (has_gpus(launch)) {
    return fmt::format("this xlaunch trains on the CPU only ({})", rebuild_for_gpus);
  }
  const GpuSurvey& survey = installed_gpus();
  if (!survey.cards.empty()) {
    return fmt::format("CUDA_VISIBLE_DEVICES={} hides this machine's {}",
                       get_variable("CUDA_VISIBLE_DEVICES").value_or(""), survey.cards.size());
  }
  if (survey.has_library && !survey.error.empty()) {
    return fmt::format("NVIDIA's driver does not work ({})", survey.error);
  }
  return "this machine has none";
}

// NCCL takes one rank for each card.
void check_gpu_count(const LaunchOptions& launch) {
  const auto gpus = static_cast<int>(launch.gpus.size());
  if (launch.local_workers > gpus) {
    refuse(
        "{} workers on this machine need a GPU each, and it shows {}; use --nproc_per_node {}, or "
        "--cpu",
        launch.local_workers, gpus, gpus);
  }
  std::set<int> cards;
  for (int rank = 0; rank < launch.local_workers; ++rank) {
    const Gpu* gpu = find_gpu(installed_gpus(), launch.gpus[rank]);
    if (gpu == nullptr) {
      refuse("--gpu_ids names {}, which is none of this machine's {} GPU(s); see `xlaunch env`",
             launch.gpus[rank], installed_gpus().cards.size());
    }
    if (cards.insert(gpu->index).second) continue;
    refuse(
        "{} is a second part of GPU {}, and NCCL cannot join two ranks on one card; choose one "
        "with --gpu_ids",
        launch.gpus[rank], gpu->index);
  }
}

}  // namespace

JobSettings read_given_settings(const Arguments& arguments, Objections& objections,
                                std::vector<std::string>& nulls) {
  JobSettings settings = read_job_settings(arguments, objections, nulls);
  objections.attempt([&] { adopt_adapter_config(settings); });
  return settings;
}

JobSettings resolve_job_settings(JobSettings given, const LaunchOptions& launch,
                                 Objections objections) {
  return import_settings(
      std::move(given), {launch.given, launch.config_file, launch.local_workers, launch.logs.quiet},
      std::move(objections));
}

JobRequest JobRequest::read(const Settings& flags, const Arguments& arguments) {
  Objections objections;
  JobRequest request;
  std::vector<std::string> nulls;
  request.given = read_given_settings(arguments, objections, nulls);
  if (!objections.attempt([&] { request.launch = resolve_launch_options(flags); })) {
    objections.refuse_if_any();
  }
  adopt_stored_settings(request.given, nulls);
  request.assumed_device = request.given.take("assume_device");
  request.assumed_host_memory = request.given.take("assume_host_memory");
  request.settings = resolve_job_settings(request.given, request.launch, std::move(objections));
  return request;
}

JobSettings JobRequest::settings_with(const Flags& added) const {
  JobSettings own = given;
  LaunchOptions options = launch;
  options.logs.quiet = true;
  for (const std::string& text : added) {
    const size_t space = text.find(' ');
    const std::string flag = text.substr(0, space);
    const std::string name = with_underscores(flag.substr(2));
    std::string value = space == std::string::npos ? "true" : text.substr(space + 1);
    std::erase(value, '"');
    if (!is_also_training_setting(name) && find_row(launch_flags(), name) != nullptr) {
      options.given[name] = {value, flag};
    } else {
      own.take(name);
      own.set(name, {value, flag});
    }
  }
  JobSettings resolved = resolve_job_settings(std::move(own), options);
  for (const auto& [name, value] : settings.given()) {
    if (value.source == "the quick start") resolved.suggest(name, value);
  }
  return resolved;
}

void JobRequest::choose_device(const JobSpec& job, std::string_view remedy) {
  if (assumed_device) {
    refuse("{}: assume_device is for `xlaunch plan`; leave it out to run on this machine",
           assumed_device->source);
  }
  if (assumed_host_memory) {
    refuse("{}: assume_host_memory goes with `xlaunch plan --assume_device`; leave it out",
           assumed_host_memory->source);
  }
  if (launch.cpu || job.use_cpu) return;
  on_gpus = built_with_cuda() && has_gpus(launch);
  if (on_gpus) return check_gpu_count(launch);

  const std::string cause = why_not_on_gpus(launch);
  if (launch.needs_gpus) {
    refuse("{} asks for GPUs, and {}; add --cpu to run the same strategy on the CPU{}",
           launch.needs_gpus->source, cause, remedy);
  }
  if (has_gpus(launch)) {
    notice("WARNING: {} GPU(s) STAY IDLE, because {}; if you mean the CPU, add --cpu",
           launch.gpus.size(), cause);
  } else if (built_with_cuda() && !launch.logs.quiet) {
    notice("using the CPU, because no GPU is to be had: {}", cause);
  }
}

Situation JobRequest::situation(const JobSpec& job, const fs::path& model_folder,
                                const std::optional<Inputs>& inputs) const {
  const fs::path config_file = model_folder / "config.json";
  const ModelConfig model =
      with_head(read_model_config(config_file), job.objective.kind == ObjectiveKind::reward,
                job.model.name_or_path);
  check_schedule(job.schedule);
  check_remote_code(job, config_file);
  check_adapter_names(model, job);
  const int local_workers = launch.local_workers;
  const Machine machine{
      .hardware = on_gpus ? these_gpus({launch.gpus.begin(), launch.gpus.begin() + local_workers})
                          : this_cpu(local_workers),
      .world_size = int64_t{launch.rendezvous.max_nodes} * local_workers,
      .ranks_per_node = local_workers,
      .idle_gpus = on_gpus ? std::ssize(launch.gpus) - local_workers : 0,
      .disk = find_disk(job.output.folder),
      .snapshots = {.has_vault = !launch.outer,
                    .disk_bytes = free_local_disk_bytes() / local_workers,
                    .file_bytes = largest_file_bytes()}};
  const auto restarted = launch.earlier_starts > 0
                             ? RunRecord::of_earlier_attempt(job, launch.launch_id)
                             : std::nullopt;
  return {.job = job,
          .model = model,
          .other_models = read_other_models(job, inputs),
          .inputs = inputs,
          .machine = machine,
          .saved = Saved::glance(job, restarted)};
}

std::string run_prepare(const char* step, const JobSettings& settings) {
  Captured prepared = run_and_capture({sibling_executable("xlaunch-prepare"), step},
                                      {{settings_variable, settings.serialize()}});
  if (prepared.exit.signal != 0) {
    const bool uploads = std::string_view(step).ends_with("push");
    notice("{} ended with {}", uploads ? "the upload" : "preparing the model and the data",
           signal_name(prepared.exit.signal));
  }
  if (prepared.exit.status() != 0) throw PrepareFailed(prepared.exit.status());
  return std::move(prepared.output);
}

fs::path find_model_config(const JobSpec& job) {
  const fs::path named = job.model.name_or_path;
  std::error_code ignored;
  return fs::is_directory(named, ignored) ? named : fs::path(run_prepare("config", job.settings));
}

}  // namespace xlaunch
