#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/options.h"
#include "launcher/os/spare.h"
#include "launcher/os/spare_pool.h"

namespace xlaunch {

// Keeps an interpreter for each Python worker of this node, which has made that worker's imports
// and takes its place in the next attempt. python/_xlaunch_probe/spare.py is the other side.
class Spares final : public SparePool {
 public:
  using Announce = std::function<void(const std::string&)>;

  // Unless the workers are Python's own processes, it only starts them.
  Spares(Loop& loop, const LaunchOptions& options, bool runs_python, Announce announce);

  void begin_attempt(bool may_restart) override { may_restart_ = may_restart; }
  pid_t start(int local_rank, SpawnRequest request) override;
  void tend(Seconds elapsed) override;

 private:
  enum class Stage { none, due, importing, ready };

  struct Slot {
    // After a warm restart it is the worker, until the next spare starts.
    std::optional<Spare>& spare;
    pid_t worker = 0;
    // The worker's, with blanks for the variables that change with each attempt.
    SpawnRequest request;
    Stage stage = Stage::none;
    uintmax_t journal_bytes = 0;
    Seconds journal_age{0};
    // How many of the journal's entries a spare may perform.
    std::optional<int> limit;
  };

  // Why the slot's spare cannot run `request`; empty if it can.
  static std::string objection(const Slot& slot, const SpawnRequest& request);
  static bool has_settled(Slot& slot, Seconds elapsed);
  // Gives up the spares unless there is room for them, and for `more` new ones.
  bool check_memory(int more);
  void start_spare(Slot& slot);
  void hear(Slot& slot, std::string_view message);
  void announce_cost();
  void announce_once(const std::string& text);

  Loop& loop_;
  std::deque<Slot> slots_;
  Announce announce_;
  bool is_wanted_;
  bool is_quiet_;
  bool may_restart_ = false;
  // What a spare takes, once one has been measured.
  std::optional<int64_t> spare_bytes_;
  bool has_announced_shortage_ = false;
  std::set<std::string> announced_;
};

}  // namespace xlaunch
