#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "env/worker/vault.h"
#include "runtime/formats/manifest.h"

// A snapshot is a checkpoint whose files lie in the slots of the job's nodes.
namespace xlaunch {

// Later snapshots of a job compare greater.
struct SnapshotId {
  int64_t attempt = 0;
  int64_t serial = 0;

  auto operator<=>(const SnapshotId&) const = default;
};

// What one slot holds.
struct SnapshotLabel {
  SnapshotId id;
  // Of the whole snapshot. Its other files come with the first shard, and may differ among nodes.
  int64_t shard_count = 0;
  // Its `files` are only those in this slot, which is their source. They have no checksums.
  Manifest manifest;
  // Of an adapter: the tokens whose rows it trains.
  std::optional<std::vector<int64_t>> trained_tokens;

  std::string serialize() const;
  // The files get no source.
  static SnapshotLabel parse(const std::string& text);
};

// Those of the slots that are sealed.
std::vector<SnapshotLabel> read_labels(std::span<const SnapshotSlot> slots);

// The files that these labels have of one snapshot, by name.
std::map<std::string, ManifestFile> files_of(const std::vector<SnapshotLabel>& labels,
                                             SnapshotId id);

// What a holder of these labels tells the others.
std::string make_offer(const std::vector<SnapshotLabel>& labels);

struct WholeSnapshot {
  SnapshotId id;
  int64_t step = 0;
  // For each file, the indices of the offers that have it, in rising order.
  std::map<std::string, std::vector<int64_t>> holders;
};

// The newest snapshot of which the offers together have every shard.
std::optional<WholeSnapshot> find_newest_whole(const std::vector<std::string>& offers);

}  // namespace xlaunch
