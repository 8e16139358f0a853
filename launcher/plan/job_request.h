#pragma once

#include <exception>
#include <filesystem>
#include <optional>
#include <string>

#include "launcher/options/options.h"
#include "runtime/job/settings/objections.h"
#include "runtime/resolve/resolve.h"

namespace xlaunch {

// A command line of `train`, `plan` or `test`, with every file that it names merged in.
struct JobRequest {
  LaunchOptions launch;
  JobSettings settings;
  std::optional<Setting> assumed_device;
  std::optional<Setting> assumed_host_memory;
  bool on_gpus = false;
  // The flags and the recipe, before other tools' files were merged in.
  JobSettings given;

  // `flags` are the launch flags, and `arguments` the recipe and the training flags.
  static JobRequest read(const Settings& flags, const Arguments& arguments);

  // What `settings` would be with these flags at the end of the command. Refuses as `read` would.
  JobSettings settings_with(const Flags& added) const;

  // Decides `on_gpus`, and warns if that leaves GPUs idle. Refuses settings that this machine or
  // this build cannot honour; `remedy` then follows "add --cpu".
  void choose_device(const JobSpec& job, std::string_view remedy = "");
  // The job on this machine, and on as many like it as the launch has nodes. Refuses a faulty
  // schedule, and settings that this model cannot honour.
  Situation situation(const JobSpec& job, const std::filesystem::path& model_folder,
                      const std::optional<Inputs>& inputs) const;
};

// The flags and the recipe, above the config of an adapter that they name. The other arguments are
// those of read_job_settings.
JobSettings read_given_settings(const Arguments& arguments, Objections& objections,
                                std::vector<std::string>& nulls);

// Merges `given` with the accelerate, DeepSpeed and FSDP settings that it and `launch` bring along.
JobSettings resolve_job_settings(JobSettings given, const LaunchOptions& launch,
                                 Objections objections = {});

// A step of xlaunch-prepare failed, and has said why.
struct PrepareFailed : std::exception {
  explicit PrepareFailed(int exit_status) : status(exit_status) {}

  int status;
};

// Runs a step of xlaunch-prepare and returns what it prints. Throws PrepareFailed.
std::string run_prepare(const char* step, const JobSettings& settings);

// A folder with the model's config.json. Of a Hub model, nothing else is fetched.
std::filesystem::path find_model_config(const JobSpec& job);

}  // namespace xlaunch
