#pragma once

#include <filesystem>
#include <optional>

#include "runtime/job/settings/objections.h"
#include "runtime/job/settings/settings.h"

namespace xlaunch {

// What a job's launch has to say about its training.
struct LaunchSettings {
  // The launch flags, merged with accelerate's file.
  Settings given;
  std::optional<std::filesystem::path> accelerate_file;
  int local_workers = 1;
  bool quiet = false;
};

// Merges the flags and the recipe in `given` with the accelerate, DeepSpeed and FSDP settings that
// they and `launch` bring along. The result holds only settings that a JobSpec has fields for.
// One refusal names the `objections` to `given` and all those to the other tools' keys.
JobSettings import_settings(JobSettings given, const LaunchSettings& launch, Objections objections);

}  // namespace xlaunch
