#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/resolve/resolve.h"

namespace xlaunch {

struct SnapshotPlan {
  SnapshotPlace place = SnapshotPlace::nowhere;
  // One copy of a rank's part of the state.
  int64_t part_bytes = 0;
  // All that a rank keeps: two snapshots of its own part, and on several nodes of another's too.
  int64_t held_bytes = 0;
  bool fits_disk = false;
  // Why the place is not the one that was asked for, if it is not.
  std::string reason;

  // That reason with its consequence, or "".
  std::string remark() const;
};

// Snapshots get what the chosen layout leaves, so they have no part in its choice.
SnapshotPlan plan_snapshots(const Plan& plan);

// As summary.json and `xlaunch plan --json` have it.
const char* name_of(SnapshotPlace place);
// What a job does with this place, for a sentence that has given the cause.
const char* consequence_of(SnapshotPlace place);

// For each rank, the rank on another node that keeps a copy of its part. Empty on one node.
// `node_starts` has each node's first rank. Where it can, it chooses a rank that lies a multiple of
// `replica_stride` away, since that one has the same state and needs nothing sent.
std::vector<int64_t> choose_keepers(const std::vector<int64_t>& node_starts, int64_t world_size,
                                    int64_t replica_stride);

// What a snapshot or a save took, in seconds.
struct SnapshotCost {
  // The training thread's own work and waiting.
  double stalled = 0;
  // The work of another thread.
  double beside = 0;

  // The training time that it took. On a CPU, that other thread has the cores that training would
  // have had. Beside a GPU it shares only the buses and the network, for which a tenth is allowed.
  double of_training(Processor processor) const {
    return stalled + beside * (processor == Processor::cpu ? 1 : 0.1);
  }
  // The time from its start to the next one's, so that they stay under 2% of the time.
  double interval(Processor processor) const { return of_training(processor) / 0.0175; }

  // Before one has been measured.
  static SnapshotCost guess(SnapshotPlace place, int64_t part_bytes);
  // Of setting the plan's room aside, which a job does once.
  static SnapshotCost guess_for_room(const SnapshotPlan& plan);
};

}  // namespace xlaunch
