#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace xlaunch {

// Only whole checkpoints bear the name checkpoint-STEP: they get it by a rename, and lose it by
// one.

// Where a checkpoint is written before it is published.
std::filesystem::path draft_of(const std::filesystem::path& checkpoint);
// Gives the draft its name, durably, in place of any checkpoint that had it.
void publish_checkpoint(const std::filesystem::path& checkpoint);
void remove_checkpoint(const std::filesystem::path& checkpoint);

// Moves the checkpoints after `step` into a new folder within `output`, where they cannot be taken
// for the newest. Returns that folder, if there were any.
std::optional<std::filesystem::path> set_aside_after(const std::filesystem::path& output,
                                                     int64_t step);

// Removes the drafts and half-removed checkpoints that a killed run left.
void remove_leftovers(const std::filesystem::path& output);

// Of the checkpoints up to step `newest`, keeps `limit`, and always that one and `best`.
void prune_checkpoints(const std::filesystem::path& output, int64_t newest, int64_t limit,
                       std::optional<int64_t> best);

}  // namespace xlaunch
