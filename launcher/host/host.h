#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "launcher/host/launch.h"
#include "launcher/host/snapshot_keeper.h"
#include "launcher/host/workers.h"
#include "launcher/monitor/gpu_watch.h"
#include "launcher/os/guardian.h"
#include "launcher/pace/script_recorder.h"
#include "launcher/pace/tally_sender.h"
#include "launcher/probe/mailbox.h"
#include "launcher/rendezvous/rendezvous.h"

namespace xlaunch {

// Turns what happens on this node into the supervisor's events, and carries out its actions. It
// decides nothing.
class Host {
 public:
  struct Setup {
    const LaunchOptions& options;
    const Program& program;
    Workers::Context workers;
    Rendezvous::Request rendezvous;
    // The signals to watch. Any that is not among options.stop_signals goes on to the workers.
    std::set<int> signals;
    // The GPUs that have a worker.
    std::vector<std::string> gpus;
    JobListener listener;
    ScriptRecorder::Setup recorder;
  };

  Host(const Setup& setup, Descriptor lifeline);

  // Returns the status to exit with.
  int run();

 private:
  void on_rendezvous(const Event& event);
  void dispatch(const std::vector<Event>& events);
  void perform(const action::Spawn& spawn);
  void perform(const action::Signal& signal);
  void perform(const action::Survey& survey);
  void perform(const action::SetTimer& timer);
  void perform(const action::Publish& publish);
  void perform(const action::Announce& announce);
  void perform(const action::Finish& finish);

  void start_workers(const Placement& placement);
  void reject_gpus(const Placement& placement, const std::string& faults);
  // Ends an attempt for which no worker has been started, as if each had ended so.
  void end_unstarted(const Failure& end);
  void on_signal(int signal);
  void abandon();
  void observe(TimePoint last_time);
  void serve_mailbox();
  void flush(TimePoint last_progress, uint64_t written_bytes);
  void leave_error_file();
  void rescue();

  const Setup& setup_;
  Loop loop_;
  Console console_;
  Supervisor supervisor_;
  SignalSource signals_;
  Rendezvous rendezvous_;
  GpuWatch gpus_;
  TallySender tallies_;
  ScriptRecorder recorder_;
  std::unique_ptr<SparePool> spares_;
  std::optional<SnapshotKeeper> snapshots_;
  std::optional<Workers> workers_;
  std::optional<Mailbox> mailbox_;
  // The survey that will answer the mailbox's questions.
  int wanted_survey_ = 0;
  Timer supervisor_timer_{loop_};
  Timer monitor_timer_{loop_};
  std::deque<Event> events_;
  bool is_dispatching_ = false;
  std::optional<int> status_;
  // The launcher has been killed.
  bool is_abandoned_ = false;
  // The process that saves the last snapshot, while it does.
  pid_t rescuer_ = 0;
};

}  // namespace xlaunch
