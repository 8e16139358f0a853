#include "runtime/resolve/snapshot_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "env/base/text.h"
#include "runtime/job/plan/update_rules.h"

namespace xlaunch {
namespace {

// The plan of the training may be a tenth short, and other programs need some memory too.
constexpr double plan_error = 1.1;
constexpr double usable_share = 0.9;
// For the headers, the manifest and the tokenizer's files.
constexpr double other_file_bytes = 64 << 20;

std::string memory_objection(const Plan& plan, int64_t held_bytes) {
  const Machine& machine = plan.situation.machine;
  const Hardware& hardware = machine.hardware;
  if (machine.snapshots.spares_memory) return "a worker has run out of the host's memory";
  const bool on_gpu = hardware.processor == Processor::gpu;
  std::optional<int64_t> host = machine.snapshots.host_bytes;
  if (!host) host = on_gpu ? hardware.host_bytes : hardware.memory_bytes;
  if (!host) return "";
  const MemoryPlan& memory = plan.chosen.memory;
  const double left = usable_share * static_cast<double>(*host) -
                      plan_error * static_cast<double>(on_gpu ? memory.host : memory.total());
  if (static_cast<double>(held_bytes) <= left) return "";
  return fmt::format("snapshots need {} a rank, and the host's memory has {} to spare",
                     format_bytes(held_bytes), format_bytes(std::max(left, 0.0)));
}

}  // namespace

SnapshotPlan plan_snapshots(const Plan& plan) {
  const Situation& given = plan.situation;
  const Machine& machine = given.machine;
  const SnapshotRoom& room = machine.snapshots;
  const double whole = checkpoint_bytes(given.job.optimizer, plan.shape);
  const auto part = static_cast<int64_t>(whole / static_cast<double>(machine.world_size));
  const int64_t largest = std::max(room.most_ranks_per_node, machine.ranks_per_node);
  const int64_t guests = machine.nodes() > 1 ? divide_up(largest, machine.ranks_per_node) : 0;
  SnapshotPlan snapshots{given.job.output.snapshots, part, 2 * (1 + guests) * part};
  // The output folder may lie on the same disk.
  const double beside = disk_bytes(given, std::max<int64_t>(checkpoints_kept(plan), 2)) /
                            static_cast<double>(machine.ranks_per_node) +
                        static_cast<double>(plan.chosen.memory.disk);
  snapshots.fits_disk =
      !room.disk_bytes || static_cast<double>(snapshots.held_bytes) + beside <=
                              usable_share * static_cast<double>(*room.disk_bytes);

  SnapshotPlace& place = snapshots.place;
  std::string& reason = snapshots.reason;
  if (place == SnapshotPlace::nowhere) return snapshots;
  if (room.file_bytes && static_cast<double>(*room.file_bytes) < whole + other_file_bytes) {
    place = SnapshotPlace::nowhere;
    reason = fmt::format("`ulimit -f` allows files of only {}", format_bytes(*room.file_bytes));
  } else if (!room.has_vault && place != SnapshotPlace::checkpoints) {
    place = SnapshotPlace::checkpoints;
    reason = "only xlaunch's own launcher can hold snapshots";
  }
  if (place == SnapshotPlace::memory) {
    reason = memory_objection(plan, snapshots.held_bytes);
    if (!reason.empty()) place = SnapshotPlace::disk;
  }
  if (place == SnapshotPlace::disk && !snapshots.fits_disk) {
    place = SnapshotPlace::checkpoints;
    reason += reason.empty() ? "TMPDIR is no local disk with room for snapshots"
                             : ", and TMPDIR is no local disk with room for them";
  }
  return snapshots;
}

std::string SnapshotPlan::remark() const {
  return reason.empty() ? "" : fmt::format("{}, so {}", reason, consequence_of(place));
}

const char* name_of(SnapshotPlace place) {
  return std::array{"memory", "disk", "checkpoints", "no"}.at(static_cast<size_t>(place));
}

const char* consequence_of(SnapshotPlace place) {
  return std::array{"snapshots are kept in the host's memory",
                    "snapshots go to each node's local disk",
                    "an interim checkpoint is saved as often as 2% of the time allows",
                    "a fault costs all since the last checkpoint"}
      .at(static_cast<size_t>(place));
}

std::vector<int64_t> choose_keepers(const std::vector<int64_t>& node_starts, int64_t world_size,
                                    int64_t replica_stride) {
  const int64_t nodes = std::ssize(node_starts);
  if (nodes == 1) return {};
  const auto size_of = [&](int64_t node) {
    return (node + 1 < nodes ? node_starts[node + 1] : world_size) - node_starts[node];
  };
  const int64_t stride_nodes = replica_stride * nodes / world_size;
  const int64_t shift = stride_nodes > 0 && stride_nodes < nodes ? stride_nodes : 1;
  std::vector<int64_t> keepers;
  for (int64_t node = 0; node < nodes; ++node) {
    const int64_t other = (node + shift) % nodes;
    for (int64_t i = 0; i < size_of(node); ++i) {
      keepers.push_back(node_starts[other] + i % size_of(other));
    }
  }
  return keepers;
}

SnapshotCost SnapshotCost::guess(SnapshotPlace place, int64_t part_bytes) {
  const auto bytes = static_cast<double>(part_bytes);
  if (place == SnapshotPlace::memory) return {.beside = bytes / 8e9};
  if (place == SnapshotPlace::disk) return {.beside = bytes / 2e9};
  return {.stalled = 0.1, .beside = bytes / 5e8};
}

// The kernel must clear pages of memory, but not blocks of a disk.
SnapshotCost SnapshotCost::guess_for_room(const SnapshotPlan& plan) {
  if (plan.place != SnapshotPlace::memory) return {};
  return {.beside = static_cast<double>(plan.held_bytes) / 1.5e9};
}

}  // namespace xlaunch
