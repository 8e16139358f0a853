#pragma once

#include "runtime/job/import/import.h"

namespace xlaunch {

// The readers that accelerate.cpp calls. Each offers every key, notes it as idle, or objects to it.

// `launch` holds accelerate's DeepSpeed settings. `json` is what --deepspeed or
// deepspeed_config_file gave, if either did.
void read_deepspeed(ConfigKeys launch, const std::optional<Setting>& json, Import& settings);

struct FsdpSources {
  // accelerate's fsdp_* settings.
  ConfigKeys launch;
  // --fsdp and --fsdp_config.
  std::optional<Setting> options;
  std::optional<Setting> json;
};

// Hybrid sharding keeps each replica within `local_workers`. The mesh sizes must be read first.
void read_fsdp(FsdpSources sources, int local_workers, Import& settings);

}  // namespace xlaunch
