#pragma once

#include <functional>
#include <map>
#include <set>

#include "env/base/file.h"
#include "env/net/loop.h"
#include "env/process/spawn.h"

namespace xlaunch {

// Splits the launcher in two, so that whichever half is killed, the other ends every descendant.
// The caller stays behind as the guardian: it passes `signals` on and returns the other half's exit
// status. The other half, in a session of its own, runs `body`, ends what is left, runs
// `clean_up` and exits.
int run_guarded(const std::set<int>& signals, const std::function<int(Descriptor lifeline)>& body,
                const Callback& clean_up);

// For a guardian that has more to do: lets SIGINT and SIGTERM end it again.
void release_stop_signals();

// The guarded half's view of its signals, whether they were sent to it or to the guardian.
class SignalSource {
 public:
  struct Handlers {
    // For one of the `signals`, or SIGCHLD.
    std::function<void(int)> on_signal;
    Callback on_guardian_death;
  };

  SignalSource(Loop& loop, Descriptor lifeline, const std::set<int>& signals, Handlers handlers);

 private:
  void read_lifeline();
  void read_own();
  void deliver(int signal, bool relayed);

  struct Delivery {
    bool relayed = false;
    decltype(steady_now()) time;
  };

  Watch lifeline_;
  Watch own_;
  Handlers handlers_;
  std::map<int, Delivery> last_;
};

// For the guardian of a few commands such as ssh or srun: tells of their ends, and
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

// Whether the launcher was started with `signal` ignored, as nohup does.
bool is_ignored(int signal);

}  // namespace xlaunch
