#include <algorithm>
#include <array>

#include "launcher/plan/readers.h"

namespace xlaunch {

void read_mesh_sizes(ConfigKeys keys, LayeredSettings& settings) {
  constexpr int most_ranks = 1 << 20;
  for (const char* name : {"cp_size", "sp_size"}) {
    if (const auto size = keys.take(name); size && size->to_int(1, most_ranks) > 1) {
      settings.object(
          *size,
          "is not implemented: sequences are not split among ranks; set it to 1, and give its "
          "ranks to dp_shard_size");
    }
  }
  for (const char* name :
       {"cp_backend", "cp_comm_strategy", "cp_handler", "sp_backend", "sp_handler", "sp_seq_length",
        "sp_seq_length_is_variable", "sp_attn_implementation"}) {
    settings.idle(keys.take_section(name), "sequences are not split among ranks");
  }

  constexpr std::array names{"dp_replicate_size", "dp_shard_size", "tp_size"};
  std::array<std::optional<Key>, names.size()> sizes;
  std::ranges::transform(names, sizes.begin(), [&](const char* name) { return keys.take(name); });
  settings.object_to_rest(keys, "ParallelismConfig");
  // Sizes that are all 1 are accelerate's way to give no mesh.
  const bool is_mesh = std::ranges::any_of(
      sizes, [](const auto& size) { return size && size->to_int(1, most_ranks) > 1; });
  for (size_t i = 0; is_mesh && i < names.size(); ++i) settings.offer(names[i], sizes[i]);
}

std::optional<Key> find_sharding_size(const LayeredSettings& settings) {
  return settings.is("dp_shard_size", "1") ? std::nullopt : settings.find("dp_shard_size");
}

}  // namespace xlaunch
