#pragma once

#include <array>
#include <optional>

#include "runtime/snapshot/writer.h"
#include "runtime/train/results.h"

namespace xlaunch {

// Keeps a recent state of the training where a fault cannot reach it: decides when a snapshot is
// due, and moves on to the next place when one has no room.
//
// Between two updates each rank casts a ballot, and all follow the largest of each of its numbers.
class Safeguard {
 public:
  using Ballot = std::array<double, 3>;

  Safeguard(const Setup& setup, Learner& learner, Results& results, Reporter& reporter);

  // Collective. Call it as the loop begins.
  void begin();
  Ballot cast();
  // Collective. `may_take` says that the state is one that training can go on from.
  void follow(const Ballot& votes, bool may_take);
  // Gives up the snapshots, once there is no going back to them.
  void discard();

  const SnapshotFigures& figures() const { return figures_; }

 private:
  enum class Task { none, furnishing, taking, saving };

  bool is_busy();
  bool is_too_short_for_room() const;
  void conclude(SnapshotWriter::Verdict verdict);
  void start();
  void begin_copy(Task task);
  double instalment() const;
  void start_and_finish();
  void move_on(const std::string& cause);
  double interval_of(const SnapshotCost& cost) const;
  SnapshotCost cost_of_task() const;

  const Setup& setup_;
  Learner& learner_;
  Results& results_;
  Reporter& reporter_;
  SnapshotPlan plan_;
  std::optional<SnapshotWriter> writer_;
  bool is_furnished_ = false;
  Task task_ = Task::none;
  // The training thread's time before it handed the task to the writer.
  double preparing_seconds_ = 0;
  // The next copy is due one interval after this time. The interval follows the last one's cost.
  double paid_until_ = 0;
  double interval_ = 0;
  // The training time that has yet to pass to make up for setting the room aside.
  double owed_seconds_ = 0;
  // The newest step that needs no more keeping.
  int64_t kept_step_ = 0;
  // When and where this start's loop began.
  double began_ = 0;
  int64_t first_step_ = kept_step_;
  int64_t serial_ = 0;
  bool has_said_not_finite_ = false;
  SnapshotFigures figures_;
};

}  // namespace xlaunch
