#pragma once

#include "runtime/job/import/import.h"

namespace xlaunch {

// The readers that accelerate.cpp calls. Each offers every key, notes it as idle, or objects to it.

// `launch` holds accelerate's DeepSpeed settings. `json` is what --deepspeed or
// deepspeed_config_file gave, if either did.
void read_deepspeed(ConfigKeys launch, const std::optional<Setting>& json, Import& settings);

// The parts of the DeepSpeed reader that have files of their own.
inline constexpr const char* deepspeed_default = "DeepSpeed's default";
inline constexpr std::string_view tunes_deepspeed = "they tune or watch DeepSpeed's own engine";
void read_optimizer_and_schedule(ConfigKeys& keys, Import& settings);
// Notes as idle, or objects to, every key that is left.
void dispose_of_other_keys(ConfigKeys& keys, Import& settings);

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
