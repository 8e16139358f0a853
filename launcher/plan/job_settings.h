#pragma once

#include "launcher/config/options.h"
#include "runtime/spec/objections.h"
#include "runtime/spec/settings.h"

namespace xlaunch {

// Merges the flags and the recipe in `given` with the DeepSpeed, FSDP and accelerate settings that
// they and `launch` bring along. The result holds only settings that a JobSpec has fields for.
// One refusal names the `objections` to `given` and all those to the other layers.
JobSettings resolve_job_settings(JobSettings given, const LaunchOptions& launch,
                                 Objections objections = {});

}  // namespace xlaunch
