#include "launcher/plan/job_request.h"

#include "env/error.h"
#include "launcher/plan/job_settings.h"
#include "launcher/process/spawn.h"

namespace xlaunch {

JobRequest JobRequest::read(Settings flags, const Arguments& arguments) {
  JobSettings given = JobSettings::from_arguments(take_launch_flags(arguments, flags));
  JobRequest request{resolve_launch_options(flags)};
  request.assumed_device = given.take("assume_device");
  request.settings = resolve_job_settings(std::move(given), request.launch);
  return request;
}

void JobRequest::require_this_cpu(const JobSpec& job, std::string_view remedy) const {
  if (assumed_device) {
    refuse("{}: assume_device is for `xlaunch plan`; leave it out to run on this machine",
           assumed_device->source);
  }
  if (!launch.needs_gpus || job.use_cpu) return;
  refuse("{} asks for GPUs, and {}; add --cpu to run the same strategy on the CPU{}",
         launch.needs_gpus->source,
         launch.gpus.empty() ? "this machine has none" : "this xlaunch trains on the CPU only",
         remedy);
}

Situation JobRequest::situation(const JobSpec& job, const fs::path& model_folder,
                                const std::optional<DataSize>& data) const {
  return {.job = job,
          .model = read_model_config(model_folder / "config.json"),
          .data = data,
          .hardware = Hardware::this_machine(launch.local_workers),
          .nodes = launch.rendezvous.max_nodes,
          .local_workers = launch.local_workers,
          .idle_gpus = job.use_cpu ? 0 : static_cast<int>(launch.gpus.size())};
}

std::string run_prepare(const char* step, const JobSettings& settings) {
  Captured prepared = run_and_capture({sibling_executable("xlaunch-prepare"), step},
                                      {{settings_variable, settings.serialize()}});
  if (prepared.exit.signal != 0) {
    notice("preparing the model and the data ended with {}", signal_name(prepared.exit.signal));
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
