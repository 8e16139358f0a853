#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/learner/learner.h"
#include "runtime/resolve/snapshot_plan.h"
#include "runtime/snapshot/label.h"
#include "runtime/snapshot/slice_copier.h"
#include "runtime/snapshot/slot_space.h"

namespace xlaunch {

// Copies a learner's state into this rank's slots on a background thread. A slot gets the rank's
// own part, and on several nodes the parts that it keeps for ranks of another node.
//
// It has one task at a time, which all ranks begin together. The slot of the last snapshot that was
// accepted is never written, so a death at any point leaves that one whole.
class SnapshotWriter {
 public:
  // Worse ones compare greater.
  enum class Verdict { done, not_finite, no_room };
  struct Result {
    Verdict verdict = Verdict::done;
    std::string problem;
    SnapshotCost cost;
  };

  // Collective. The first rank of each node has the `companions`, which must outlast this object.
  SnapshotWriter(Learner& learner, const Vault& vault, const Companions& companions);
  SnapshotWriter(const SnapshotWriter&) = delete;
  SnapshotWriter& operator=(const SnapshotWriter&) = delete;
  ~SnapshotWriter();

  // The two tasks. The first sets the room aside, and must be done before the second.
  void furnish(Medium medium);
  // Adds its files to the label.
  void take(SnapshotLabel label);

  // Whether the task has ended. Throws what broke it off, if a peer did.
  bool poll();
  void finish();
  // Of the task that ended last.
  const Result& result() const { return result_; }

  // Once every rank's take() is done: that snapshot is the one to protect, and slots on the other
  // medium are given up.
  void accept();
  // Gives up the furnished slots, but for that of the accepted snapshot.
  void retreat();
  // What this rank's slots hold.
  int64_t bytes() const { return 2 * end_; }

 private:
  struct Part {
    int64_t rank = 0;
    ManifestFile file;
    // Empty if the part comes over the network.
    std::string header;
  };
  using Copies = std::vector<std::vector<LiveSlice>>;

  void meet_keepers(const std::vector<int64_t>& keepers);
  ManifestFile place(ManifestFile file);
  void start(std::function<Verdict()> task);
  Verdict write(SlotSpace& space, const Copies& copies, SnapshotLabel& label);
  void write_constants(const SnapshotSlot& slot);
  void send_to_keepers(const File& file);
  void wait_until(const std::function<bool()>& condition);

  Learner& learner_;
  Group& world_;
  std::span<const SnapshotSlot> slots_;
  const Companions& companions_;
  // The rank's own comes first.
  std::vector<Part> parts_;
  std::vector<ManifestFile> companion_files_;
  int64_t end_ = SnapshotSlot::first_offset;
  // Set if the part of any rank travels. This rank's then goes to `receiver_`, if it has one.
  Group* network_ = nullptr;
  std::optional<int64_t> receiver_;

  Medium medium_ = Medium::memory;
  std::deque<SlotSpace> spaces_;
  std::set<const SnapshotSlot*> with_constants_;
  const SnapshotSlot* accepted_ = nullptr;
  const SnapshotSlot* written_ = nullptr;
  SliceCopier copier_;

  std::atomic<bool> reads_state_ = false;
  std::atomic<int64_t> progress_ = 0;
  double stalled_seconds_ = 0;
  // Gloo's threads do that work, so it is timed by the clock.
  double network_seconds_ = 0;
  Result result_;
  // Last, because destroying it waits for the thread.
  std::future<Result> task_;
};

}  // namespace xlaunch
