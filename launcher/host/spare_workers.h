#pragma once

#include <deque>
#include <optional>

#include "launcher/os/spare.h"
#include "launcher/os/spare_pool.h"

namespace xlaunch {

// Spares for `xlaunch train`. Each has loaded LibTorch and touches no GPU; it learns its rank only
// when it becomes a worker, so it serves in a world of any size. wait_if_spare() is the other side.
class SpareWorkers final : public SparePool {
 public:
  SpareWorkers(Loop& loop, int workers, bool is_wanted);

  void begin_attempt(bool may_restart) override;
  pid_t start(int local_rank, SpawnRequest request) override;
  void tend(Seconds elapsed) override;

 private:
  struct Slot {
    std::optional<Spare>& spare;
    // The spare's, which lacks the variables that change with each attempt.
    SpawnRequest request;
    fs::path heartbeat_file;
  };

  Loop& loop_;
  std::deque<Slot> slots_;
  bool is_wanted_;
  bool may_restart_ = false;
  int attempts_ = 0;
  // Of training, before missing spares are started.
  Seconds wait_{0};
};

}  // namespace xlaunch
