#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "env/worker/vault.h"
#include "runtime/checkpoint/checkpoint.h"

namespace xlaunch {

struct RecalledSnapshot {
  Checkpoint checkpoint;
  std::optional<std::vector<int64_t>> trained_tokens;
};

// Collective. The newest snapshot that the job's nodes hold whole, as a checkpoint of the run in
// `output`. It can be read on any layout until the next snapshot is taken, and for as long as
// `vault` and `world` live. All other snapshots are forgotten, since the run now leaves them.
std::optional<RecalledSnapshot> recall_snapshot(const Vault& vault, Group& world,
                                                const std::filesystem::path& output);

}  // namespace xlaunch
