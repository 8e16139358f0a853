#pragma once

#include "launcher/options/options.h"
#include "runtime/job/settings/objections.h"
#include "runtime/job/settings/settings.h"

namespace xlaunch {

// Merges the flags and the recipe in `given` with the DeepSpeed, FSDP and accelerate settings that
// they and `launch` bring along. The result holds only settings that a JobSpec has fields for.
// One refusal names the `objections` to `given` and all those to the other layers.
JobSettings resolve_job_settings(JobSettings given, const LaunchOptions& launch,
                                 Objections objections = {});

}  // namespace xlaunch
