#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/supervisor/job.h"

namespace xlaunch {

namespace event {

// The job has changed. `placement` is empty for a node that has no part in the attempt.
struct Directed {
  Job::Stage stage = Job::Stage::gathering;
  Job::Cause cause = Job::Cause::failure;
  int signal = 0;
  int status = 0;
  std::optional<Placement> placement;
  // The number of the survey that is open, or 0.
  int survey = 0;

  // Whether this node belongs to an attempt that has not ended.
  bool has_part() const {
    return placement && (stage == Job::Stage::running || stage == Job::Stage::stopping);
  }
};
// The other nodes are out of reach: for good, if there is a status to exit with.
struct Disconnected {
  std::optional<int> status;
};
// A worker has ended, or could not be started. It has failed unless `end.exit` says 0.
struct Exited {
  int local_rank = 0;
  Failure end;
  int64_t step = -1;
};
struct Hung {
  int local_rank = 0;
  // Its exit signal says how to end the worker: SIGABRT to see its stack, or SIGKILL.
  Failure failure;
};
// The workers' state, when it matters to other nodes. See Report.
struct Observed {
  std::string stall;
  std::vector<int> waiting_ranks;
  // A worker says that it is writing a checkpoint or the final model.
  bool is_saving = false;
  Quiet quiet;
  // No worker here has moved for a good while, and a snapshot would outlive them.
  bool is_frozen = false;
};
// The answer to action::Survey.
struct Surveyed {
  int survey = 0;
  std::vector<RankView> ranks;
};
// A user awaits the survey of this number.
struct Asked {
  int survey = 0;
};
// No descendant is left.
struct Vacated {
  // What the workers have left of themselves.
  std::vector<RankView> ranks;
};
struct Interrupted {
  int signal = 0;
};
// The timer that was set last.
struct TimerFired {};

}  // namespace event

namespace action {

struct Spawn {
  Placement placement;
};
struct Signal {
  // `strays` are the descendants outside the process groups that have been signalled as `workers`.
  enum class Target { one_worker, workers, strays, everything };

  int signal = 0;
  Target target = Target::workers;
  int local_rank = -1;
};
// Takes a view of each worker, with its stacks.
struct Survey {
  int number = 0;
};
// Replaces the earlier timer.
struct SetTimer {
  Seconds delay;
};
struct Publish {
  Report report;
};
struct Announce {
  std::string text;
};
struct Finish {
  int status = 0;
};

}  // namespace action

using Event = std::variant<event::Directed, event::Disconnected, event::Exited, event::Hung,
                           event::Observed, event::Surveyed, event::Asked, event::Vacated,
                           event::Interrupted, event::TimerFired>;
using Action = std::variant<action::Spawn, action::Signal, action::Survey, action::SetTimer,
                            action::Publish, action::Announce, action::Finish>;

// Decides what happens to one node's workers, and does no input or output. Whether the job starts
// again is the Coordinator's decision, which arrives as event::Directed.
class Supervisor {
 public:
  struct Rules {
    int workers = 1;
    bool native = false;
    Seconds shutdown_timeout{30};
    // Whether workers that are saving after a stop signal get `longest_save` instead.
    bool waits_for_saves = false;
  };

  static constexpr Seconds longest_save{600};

  explicit Supervisor(Rules rules) : rules_(rules) {}

  std::vector<Action> on(const Event& event, TimePoint now);

 private:
  enum class Phase {
    waiting,    // no processes
    running,    // nothing has gone wrong
    lingering,  // a peer's failure is suspected; the culprit may yet exit by itself
    dumping,    // a hung worker prints its stack
    stopping,   // the workers have been asked to stop
    settling,   // the workers are gone, and their descendants may be about to follow
    sweeping,   // those have been asked to stop
    killing,    // SIGKILL, again and again
    done
  };

  void handle(const event::Directed& directed);
  void handle(const event::Disconnected& disconnected);
  void handle(const event::Exited& exited);
  void handle(const event::Hung& hung);
  void handle(const event::Observed& observed);
  void handle(const event::Surveyed& surveyed);
  void handle(const event::Asked& asked);
  void handle(const event::Vacated& vacated);
  void handle(const event::Interrupted& interrupted);
  void handle(const event::TimerFired& fired);

  void spawn(const Placement& placement);
  void follow_survey(int survey);
  void obey(const event::Directed& directed);
  void judge(const Failure& end);
  void record(const Failure& failure);
  void linger();
  void abort_attempt();
  void ask_to_stop(int signal, bool patient);
  void settle();
  void sweep();
  void kill();
  void keep_killing();
  void finish_if_due();
  void enter(Phase phase, Seconds timeout);
  void finish(int status);
  bool undisturbed() const { return phase_ == Phase::running || phase_ == Phase::lingering; }

  Rules rules_;
  Phase phase_ = Phase::waiting;
  Report report_;
  int alive_ = 0;
  int succeeded_ = 0;
  // The survey that is open, or 0.
  int survey_ = 0;
  // What the workers have been sent, or 0.
  int signal_ = 0;
  // Workers may be saving, so what they leave behind gets the whole shutdown timeout.
  bool patient_ = false;
  // The job has not yet said what follows the attempt that this node is in.
  bool awaits_verdict_ = false;
  std::optional<int> final_status_;
  TimePoint deadline_;
  TimePoint interrupted_at_;

  // The time of the event that is being handled.
  TimePoint now_;
  std::vector<Action> actions_;
};

}  // namespace xlaunch
