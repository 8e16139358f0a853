#include "launcher/supervisor/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "env/base/text.h"

namespace xlaunch {
namespace {

using Activity = Report::Activity;
using Target = action::Signal::Target;

// A Python worker drops its connections early in a tear-down that can take seconds, so its peers
// often exit before it does.
constexpr Seconds python_linger{5};
constexpr Seconds native_linger{1};
constexpr Seconds dump_time{1};
constexpr Seconds settle_time{0.2};
constexpr Seconds stray_grace{2};
constexpr Seconds quiet_wait{2};
constexpr Seconds kill_interval{0.1};
constexpr Seconds kill_limit{60};
constexpr Seconds verdict_grace{5};

}  // namespace

std::vector<Action> Supervisor::on(const Event& event, TimePoint now) {
  if (phase_ == Phase::done) return {};
  now_ = now;
  const Report before = report_;
  std::visit([this](const auto& alternative) { handle(alternative); }, event);
  finish_if_due();
  if (report_ != before) actions_.insert(actions_.begin(), action::Publish{report_});
  return std::exchange(actions_, {});
}

void Supervisor::handle(const event::Directed& directed) {
  const bool has_part = directed.has_part();
  const bool is_new = has_part && directed.placement->attempt > report_.attempt;
  awaits_verdict_ = has_part && !(is_new && report_.leaving);
  if (directed.stage == Job::Stage::done && !final_status_) final_status_ = directed.status;

  if (!has_part) {
    if (undisturbed()) abort_attempt();
  } else if (!is_new) {
    if (directed.stage == Job::Stage::stopping) obey(directed);
  } else if (phase_ == Phase::waiting && !report_.leaving && !final_status_) {
    report_ = {.attempt = directed.placement->attempt, .activity = Activity::stopped};
    if (directed.stage == Job::Stage::running) spawn(*directed.placement);
  }
  if (phase_ == Phase::running) follow_survey(directed.survey);
}

void Supervisor::follow_survey(int survey) {
  if (std::exchange(survey_, survey) == survey) return;
  // Views are large, and would travel with every later report.
  report_.ranks.clear();
  if (survey != 0) actions_.emplace_back(action::Survey{survey});
}

void Supervisor::spawn(const Placement& placement) {
  phase_ = Phase::running;
  report_.activity = Activity::running;
  alive_ = rules_.workers;
  succeeded_ = 0;
  survey_ = 0;
  signal_ = 0;
  patient_ = false;
  actions_.emplace_back(action::Spawn{placement});
}

void Supervisor::obey(const event::Directed& directed) {
  if (!undisturbed()) return;
  switch (directed.cause) {
    case Job::Cause::failure: return abort_attempt();
    case Job::Cause::suspicion: return linger();
    case Job::Cause::interrupt: return ask_to_stop(directed.signal, /*patient=*/true);
    case Job::Cause::growth: return ask_to_stop(SIGTERM, /*patient=*/true);
    case Job::Cause::stall:
      signal_ = SIGABRT;
      actions_.emplace_back(action::Signal{SIGABRT});
      return enter(Phase::dumping, dump_time);
  }
}

void Supervisor::handle(const event::Disconnected& disconnected) {
  awaits_verdict_ = false;
  if (!final_status_) final_status_ = disconnected.status;
  if (undisturbed()) abort_attempt();
}

void Supervisor::handle(const event::Exited& exited) {
  if (alive_ == 0) return;
  --alive_;
  report_.step = std::max(report_.step, exited.step);
  const Phase before = phase_;
  if (exited.end.exit.status() != 0) {
    judge(exited.end);
  } else if (undisturbed()) {
    ++succeeded_;
  }
  const bool dumped = before == Phase::dumping && report_.failure &&
                      report_.failure->rank == exited.end.rank && signal_ == 0;
  if (dumped) abort_attempt();
  if (alive_ == 0) settle();
}

void Supervisor::judge(const Failure& end) {
  const int code = end.exit.code;
  // Native workers agree to stop when any one of them is signalled, save, and say so by their
  // status.
  if (rules_.native && (code == 128 + SIGTERM || code == 128 + SIGINT)) {
    if (!undisturbed()) return;
    if (report_.interrupt == 0) report_.interrupt = code - 128;
    return ask_to_stop(code - 128, /*patient=*/true);
  }
  if (undisturbed()) {
    record(end);
    return end.caused_by_peer ? linger() : abort_attempt();
  }
  if (!end.message.empty()) {
    Failure late = end;
    late.late = true;
    record(late);
  } else if (end.exit.signal == 0 && code != 128 + signal_) {
    report_.failed_ranks.push_back(end.rank);
  }
}

void Supervisor::record(const Failure& failure) {
  if (std::ranges::count(report_.failed_ranks, failure.rank) == 0) {
    report_.failed_ranks.push_back(failure.rank);
  }
  if (!report_.failure || outranks(failure, *report_.failure)) report_.failure = failure;
}

void Supervisor::handle(const event::Hung& hung) {
  if (!undisturbed()) return;
  record(hung.failure);
  const int signal = hung.failure.exit.signal;
  actions_.emplace_back(action::Signal{signal, Target::one_worker, hung.local_rank});
  if (signal == SIGKILL) return abort_attempt();
  enter(Phase::dumping, dump_time);
}

void Supervisor::handle(const event::Observed& observed) {
  if (rules_.waits_for_saves && observed.is_saving && phase_ == Phase::stopping && patient_ &&
      report_.leaving) {
    deadline_ = std::max(deadline_, interrupted_at_ + longest_save);
  }
  // What is left of a scheduler's patience is better spent on saving the snapshot.
  if (observed.is_frozen && !observed.is_saving && phase_ == Phase::stopping && patient_) {
    actions_.emplace_back(action::Announce{
        fmt::format("killing {} worker(s) that are stuck and cannot save", alive_)});
    return kill();
  }
  if (!undisturbed()) return;
  report_.stall = observed.stall;
  report_.waiting_ranks = observed.waiting_ranks;
  report_.quiet = observed.quiet;
}

void Supervisor::handle(const event::Surveyed& surveyed) {
  if (phase_ != Phase::running || surveyed.survey != survey_) return;
  report_.survey = surveyed.survey;
  report_.ranks = surveyed.ranks;
}

void Supervisor::handle(const event::Asked& asked) {
  report_.wanted_survey = asked.survey;
}

void Supervisor::handle(const event::Vacated& vacated) {
  if (phase_ == Phase::waiting || alive_ > 0) return;
  report_.ranks = vacated.ranks;
  report_.activity = succeeded_ == rules_.workers ? Activity::finished : Activity::stopped;
  phase_ = Phase::waiting;
  if (report_.leaving) enter(Phase::waiting, rules_.shutdown_timeout + verdict_grace);
}

void Supervisor::handle(const event::Interrupted& interrupted) {
  if (report_.leaving) {
    // Schedulers repeat SIGTERM, and wrappers pass on a Ctrl-C that the terminal sent to us too.
    if (interrupted.signal != SIGINT || now_ - interrupted_at_ < Seconds(0.2)) return;
    final_status_ = 128 + report_.interrupt;
    if (phase_ != Phase::waiting) kill();
    return;
  }
  interrupted_at_ = now_;
  report_.leaving = true;
  report_.interrupt = interrupted.signal;
  if (undisturbed()) ask_to_stop(interrupted.signal, /*patient=*/true);
  if (phase_ == Phase::waiting) enter(Phase::waiting, rules_.shutdown_timeout + verdict_grace);
}

void Supervisor::handle(const event::TimerFired& /*fired*/) {
  switch (phase_) {
    case Phase::waiting:
      if (report_.leaving) awaits_verdict_ = false;
      return;
    case Phase::lingering: return abort_attempt();
    case Phase::dumping: return kill();
    case Phase::settling: return sweep();
    case Phase::killing: return keep_killing();
    case Phase::stopping:
    case Phase::sweeping: break;
    case Phase::running:
    case Phase::done: return;
  }
  if (now_ >= deadline_) {
    if (alive_ > 0) {
      actions_.emplace_back(action::Announce{
          fmt::format("killing {} worker(s) that outlasted --shutdown_timeout", alive_)});
    }
    return kill();
  }
  if (phase_ == Phase::sweeping) {
    actions_.emplace_back(action::Signal{SIGKILL, Target::strays});
  } else {
    actions_.emplace_back(action::Announce{fmt::format(
        "waiting up to {} for {} worker(s) to stop after {}{}", format_duration(deadline_ - now_),
        alive_, signal_name(signal_), report_.leaving ? "; Ctrl-C again kills them" : "")});
  }
  enter(phase_, deadline_ - now_);
}

void Supervisor::linger() {
  if (phase_ == Phase::running) {
    enter(Phase::lingering, rules_.native ? native_linger : python_linger);
  }
}

void Supervisor::abort_attempt() {
  // Native workers cannot save without their peer, so there is nothing to wait for.
  if (rules_.native) return kill();
  ask_to_stop(SIGTERM, /*patient=*/false);
}

void Supervisor::ask_to_stop(int signal, bool patient) {
  signal_ = signal;
  patient_ = patient;
  deadline_ = now_ + rules_.shutdown_timeout;
  actions_.emplace_back(action::Signal{signal});
  enter(Phase::stopping, std::min(quiet_wait, rules_.shutdown_timeout));
}

// A script that has ended by itself may have left its last lines with a helper such as `tee`.
void Supervisor::settle() {
  if (phase_ == Phase::killing) {
    actions_.emplace_back(action::Signal{SIGKILL, Target::everything});
  } else if (report_.failure && report_.failure->exit.signal != 0) {
    sweep();
  } else {
    enter(Phase::settling, settle_time);
  }
}

void Supervisor::sweep() {
  // A program may still be saving after the signal has killed its wrapper.
  const bool were_asked = patient_ || signal_ == SIGTERM;
  actions_.emplace_back(action::Signal{SIGTERM, were_asked ? Target::strays : Target::everything});
  if (!patient_) deadline_ = now_ + std::min(stray_grace, rules_.shutdown_timeout);
  enter(Phase::sweeping, std::min(stray_grace, deadline_ - now_));
}

void Supervisor::kill() {
  if (phase_ == Phase::killing) return;
  deadline_ = now_ + kill_limit;
  actions_.emplace_back(action::Signal{SIGKILL, alive_ > 0 ? Target::workers : Target::everything});
  enter(Phase::killing, kill_interval);
}

// A process may fork while its tree is being killed, or lie stuck in a driver.
void Supervisor::keep_killing() {
  if (now_ < deadline_) {
    actions_.emplace_back(action::Signal{SIGKILL, Target::everything});
    return enter(Phase::killing, kill_interval);
  }
  actions_.emplace_back(action::Announce{fmt::format(
      "processes are left {} after SIGKILL, stuck in the kernel; check this node's GPUs and mounts",
      format_duration(kill_limit))});
  finish(report_.failure ? report_.failure->exit.status() : 1);
}

void Supervisor::finish_if_due() {
  if (phase_ != Phase::waiting) return;
  if (report_.leaving && (final_status_ || !awaits_verdict_)) {
    return finish(128 + report_.interrupt);
  }
  if (final_status_) finish(*final_status_);
}

void Supervisor::enter(Phase phase, Seconds timeout) {
  phase_ = phase;
  actions_.emplace_back(action::SetTimer{std::max(timeout, Seconds(0))});
}

void Supervisor::finish(int status) {
  phase_ = Phase::done;
  actions_.emplace_back(action::Finish{status});
}

}  // namespace xlaunch
