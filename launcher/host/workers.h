#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "launcher/host/worker_command.h"
#include "launcher/memory/memory_watch.h"
#include "launcher/monitor/watchdog.h"
#include "launcher/os/spare_pool.h"
#include "launcher/output/logs.h"
#include "launcher/probe/probes.h"
#include "launcher/supervisor/supervisor.h"

namespace xlaunch {

// This node's processes in one attempt: starts them, signals them and says what became of them.
class Workers {
 public:
  struct Context {
    const WorkerCommand& command;
    AttemptLogs::Context logs;
    fs::path heartbeat_folder;
  };

  // `reap_again` is called when reap() has events that it had held back.
  Workers(Loop& loop, Console& console, const Context& context, const Placement& placement,
          SparePool& spares, Callback reap_again);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  // Shows the last of their output.
  ~Workers();

  // Returns an event for each worker that could not be started.
  std::vector<Event> start(const Variables& extra_variables);
  // Reaps every child that has ended, and ends with event::Vacated if none is left.
  std::vector<Event> reap();
  // Reads the heartbeats. `elapsed` is the time since the last call.
  std::vector<Event> observe(Seconds elapsed, const std::function<bool()>& has_snapshot);
  // Calls back, now or within seconds, with a view of each worker.
  void survey(std::function<void(Probes::Views)> done);
  Tallies tallies() const;

  void signal(const action::Signal& order);
  // Passes a signal to the workers that handle it, and returns the ranks that it would have killed.
  std::vector<int> forward(int signal);

 private:
  struct Worker {
    int local_rank = 0;
    pid_t pid = 0;
    bool alive = false;
    bool has_finished = false;
    fs::path heartbeat_file;
    std::string log_path;
    std::optional<Relay> output;
    std::optional<Relay> errors;
  };

  void start(Worker& worker, const Variables& extra_variables);
  void signal_group(const Worker& worker, int signal);
  event::Exited bury(Worker& worker, Exit exit, int64_t peak_bytes);
  bool has_only_spares() const;
  Failure identify(const Worker& worker) const;
  // Without what the probes know.
  Probes::Views views() const;

  Loop& loop_;
  Console& console_;
  const Context& context_;
  SparePool& spares_;
  Placement placement_;
  AttemptLogs logs_;
  std::deque<Worker> workers_;
  Watchdog watchdog_;
  std::optional<Probes> probes_;
  // The last signal sent to each worker's process group.
  std::map<pid_t, int> signalled_groups_;
  bool has_killed_ = false;
  MemoryWatch memory_;
  // Held back, in their order, while `memory_` is busy.
  std::vector<event::Exited> exits_;
};

}  // namespace xlaunch
