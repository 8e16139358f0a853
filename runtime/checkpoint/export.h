#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <vector>

#include "env/heartbeat.h"
#include "runtime/parallel/unit.h"
#include "runtime/spec/model_files.h"

namespace xlaunch {

// Collective over `world`. Rank 0 writes the units' master weights as `tensors`, one unit at a
// time, with their companions. A failure to write is a Refusal on every rank.
void export_units(const std::deque<Unit>& units, const Mesh& mesh, Group& world,
                  Heartbeat& heartbeat, const std::vector<TypedTensor>& tensors,
                  const std::filesystem::path& folder, const Companions& companions);

// Turns a checkpoint, or a run's newest, into a Hugging Face folder, in a few megabytes of memory.
void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& folder,
                       std::optional<DType> dtype, bool overwrite);

}  // namespace xlaunch
