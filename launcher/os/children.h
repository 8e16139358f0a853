#pragma once

#include <functional>
#include <map>
#include <set>

#include "env/net/loop.h"
#include "env/process/spawn.h"

namespace xlaunch {

// For a process that only looks after a few commands such as ssh or srun: tells of their ends, and
// of its own `signals`, which stay blocked for good. Make it before any thread.
class Children {
 public:
  Children(Loop& loop, const std::set<int>& signals, std::function<void(int)> on_signal);

  pid_t start(const SpawnRequest& request, std::function<void(Exit)> on_exit);
  bool empty() const { return running_.empty(); }

 private:
  void read_signal();

  Watch signals_;
  std::function<void(int)> on_signal_;
  std::map<pid_t, std::function<void(Exit)>> running_;
};

}  // namespace xlaunch
