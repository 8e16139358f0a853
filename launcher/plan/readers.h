#pragma once

#include "launcher/plan/layered_settings.h"

namespace xlaunch {

// Each reader honours every key, notes it as idle, or refuses it.

// `launch` holds accelerate's DeepSpeed settings. `json` is what --deepspeed or
// deepspeed_config_file gave, if either did.
void read_deepspeed(ConfigKeys launch, const std::optional<Key>& json, LayeredSettings& settings);

struct FsdpSources {
  // accelerate's fsdp_* settings.
  ConfigKeys launch;
  // --fsdp and --fsdp_config.
  std::optional<Key> options;
  std::optional<Key> json;
};

// Hybrid sharding keeps each replica within `local_workers`. Call this after read_mesh_sizes.
void read_fsdp(FsdpSources sources, int local_workers, LayeredSettings& settings);

// accelerate's parallelism_config.
void read_mesh_sizes(ConfigKeys keys, LayeredSettings& settings);

// The dp_shard_size above 1 that contradicts a file's wish not to shard, if there is one.
std::optional<Key> find_sharding_size(const LayeredSettings& settings);

}  // namespace xlaunch
