#pragma once

#include <deque>
#include <optional>
#include <set>

#include "env/base/seconds.h"
#include "launcher/os/spare.h"

namespace xlaunch {

// Starts a node's workers, and keeps a Spare for each to take its place in the next attempt.
class SparePool {
 public:
  explicit SparePool(int workers) : spares_(workers) {}
  virtual ~SparePool() = default;

  // Call this before each attempt. Without a restart to follow, it gets no spares.
  virtual void begin_attempt(bool may_restart) = 0;
  // Like spawn(), but the worker's spare becomes that process if it can.
  virtual pid_t start(int local_rank, SpawnRequest request) = 0;
  // Starts the spares that are due, and gives them up if memory is short. Call it while the attempt
  // is well. `elapsed` is the time since the last call.
  virtual void tend(Seconds elapsed) = 0;

  // They are children of the launcher, but no part of an attempt.
  std::set<pid_t> pids() const;
  void note_reaped(pid_t pid);

 protected:
  std::optional<Spare>& spare_of(size_t local_rank) { return spares_.at(local_rank); }

 private:
  std::deque<std::optional<Spare>> spares_;
};

}  // namespace xlaunch
