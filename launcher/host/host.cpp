#include "launcher/host/host.h"

#include <sys/wait.h>

#include <csignal>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "launcher/host/spare_workers.h"
#include "launcher/monitor/post_mortem.h"
#include "launcher/os/tree.h"
#include "launcher/probe/spares.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {
namespace {

constexpr Seconds flush_slice{0.05};
// After a failure, a reader that takes nothing for this long is not waited for.
constexpr Seconds reader_patience{2};

std::string banner(const Placement& placement, int workers) {
  if (placement.node_count == 1) {
    return fmt::format("starting {} on 1 node, world size {}", count_text(workers, "worker"),
                       workers);
  }
  return fmt::format("starting {} on node {} of {}, world size {}; ranks here begin at {}",
                     count_text(workers, "worker"), placement.node_rank, placement.node_count,
                     placement.world_size, placement.first_rank);
}

}  // namespace

Host::Host(const Setup& setup, Descriptor lifeline)
    : setup_(setup),
      supervisor_({.workers = setup.options.local_workers,
                   .native = setup.rendezvous.rules.native,
                   .shutdown_timeout = setup.options.shutdown_timeout,
                   .waits_for_saves = setup.rendezvous.rules.native &&
                                      !setup.options.given.contains("shutdown_timeout") &&
                                      !get_variable("TORCH_ELASTIC_SHUTDOWN_TIMEOUT")}),
      signals_(loop_, std::move(lifeline), setup.signals,
               {[this](int signal) { on_signal(signal); }, [this] { abandon(); }}),
      rendezvous_(loop_, setup.rendezvous,
                  {[this](const Event& event) { on_rendezvous(event); },
                   [this](const std::string& text) { console_.announce(text); },
                   [this](const Tallies& tallies) { recorder_.add(tallies); }}),
      gpus_(loop_, setup.gpus, [this](const std::string& text) { console_.announce(text); }),
      tallies_(setup.recorder.uses_etcd, !setup.gpus.empty(),
               [this](const Tallies& tallies) { rendezvous_.publish(tallies); }),
      recorder_(loop_, setup.recorder,
                [this](const std::string& text) { rendezvous_.tell(text); }) {
  const LaunchOptions& options = setup.options;
  if (setup.program.takes_snapshots) {
    snapshots_.emplace(options, setup.program);
    spares_ =
        std::make_unique<SpareWorkers>(loop_, options.local_workers, options.health.warm_restarts);
  } else {
    spares_ =
        std::make_unique<Spares>(loop_, options, setup.program.is_python,
                                 [this](const std::string& text) { console_.announce(text); });
  }
}

int Host::run() {
  try {
    loop_.run();
    rescue();
  } catch (...) {
    console_.flush(reader_patience);
    throw;
  }
  return status_.value_or(1);
}

void Host::rescue() {
  if (!snapshots_ || status_ == 0 || is_abandoned_ || !rendezvous_.job()) return;
  const auto request = snapshots_->rescuer(*rendezvous_.job());
  if (!request) return;
  spares_.reset();
  monitor_timer_.cancel();
  rescuer_ = spawn(*request);
  while (rescuer_ != 0 && !is_abandoned_) loop_.run();
}

void Host::on_rendezvous(const Event& event) {
  if (const auto* directed = std::get_if<event::Directed>(&event)) {
    if (snapshots_ && directed->has_part()) snapshots_->join(directed->placement->attempt);
    if (setup_.listener) setup_.listener(*rendezvous_.job(), rendezvous_.leads());
    recorder_.follow(*rendezvous_.job(), rendezvous_.leads());
  }
  dispatch({event});
  serve_mailbox();
}

void Host::dispatch(const std::vector<Event>& events) {
  if (status_) return;
  events_.insert(events_.end(), events.begin(), events.end());
  if (std::exchange(is_dispatching_, true)) return;
  for (; !events_.empty(); events_.pop_front()) {
    if (std::holds_alternative<event::Vacated>(events_.front())) {
      monitor_timer_.cancel();
      if (workers_) tallies_.offer(workers_->tallies(), *rendezvous_.job(), /*is_last=*/true);
      workers_.reset();
    }
    for (const Action& action : supervisor_.on(events_.front(), steady_now())) {
      std::visit([this](const auto& alternative) { perform(alternative); }, action);
    }
  }
  is_dispatching_ = false;
}

void Host::perform(const action::Spawn& spawn) {
  gpus_.check([this, placement = spawn.placement](const std::string& faults) {
    if (faults.empty()) return start_workers(placement);
    if (setup_.rendezvous.rules.native) return reject_gpus(placement, faults);
    // A user's program may have no need of them.
    console_.announce(faults + "; starting anyway");
    start_workers(placement);
  });
}

void Host::reject_gpus(const Placement& placement, const std::string& faults) {
  const std::string message = faults + "; see `xlaunch env`, and choose others with --gpu_ids";
  const Coordinator::Rules& rules = setup_.rendezvous.rules;
  if (rules.max_nodes > 1 && !rules.fixed_ranks && !rendezvous_.hosts_store()) {
    // An elastic job can go on without this node, or with a spare.
    console_.announce("leaving the job: " + message);
    snapshots_.reset();
    return perform(action::Finish{1});
  }
  end_unstarted({.kind = Failure::Kind::unstartable,
                 .rank = placement.first_rank,
                 .host = setup_.workers.logs.host,
                 .exit = {.code = 1},
                 .message = message});
}

void Host::end_unstarted(const Failure& end) {
  std::vector<Event> events(setup_.options.local_workers, event::Exited{.end = end});
  events.emplace_back(event::Vacated{});
  dispatch(events);
}

void Host::start_workers(const Placement& placement) {
  const bool is_plain = setup_.options.rendezvous.standalone();
  if (!setup_.options.logs.quiet &&
      !(is_plain && (placement.attempt > 0 || setup_.rendezvous.rules.native))) {
    console_.announce(banner(placement, setup_.options.local_workers));
  }
  Variables variables;
  if (setup_.listener) variables[job_id_variable] = rendezvous_.job()->id;
  if (std::string name = rendezvous_.gloo_interface(); !name.empty() && placement.node_count > 1) {
    variables["GLOO_SOCKET_IFNAME"] = std::move(name);
  }
  if (snapshots_) variables.merge(snapshots_->variables_for(*rendezvous_.job(), placement));
  spares_->begin_attempt(rendezvous_.job()->restarts < setup_.rendezvous.rules.max_restarts);
  const auto reap = [this] { dispatch(workers_->reap()); };
  const auto unstartable =
      workers_.emplace(loop_, console_, setup_.workers, placement, *spares_, reap).start(variables);
  dispatch(unstartable);
  if (!unstartable.empty()) reap();
  monitor_timer_.start(setup_.options.health.monitor_interval,
                       [this, now = steady_now()] { observe(now); });
}

void Host::perform(const action::Signal& signal) {
  if (gpus_.cancel()) end_unstarted({.exit = {.signal = signal.signal}});
  if (workers_) workers_->signal(signal);
}

void Host::perform(const action::Survey& survey) {
  const auto done = [this, number = survey.number](std::vector<RankView> ranks) {
    dispatch({event::Surveyed{number, std::move(ranks)}});
  };
  workers_ ? workers_->survey(done) : done({});
}

void Host::perform(const action::SetTimer& timer) {
  supervisor_timer_.start(timer.delay, [this] { dispatch({event::TimerFired{}}); });
}

void Host::perform(const action::Publish& publish) {
  rendezvous_.publish(publish.report);
}

void Host::perform(const action::Announce& announce) {
  console_.announce(announce.text);
}

void Host::perform(const action::Finish& finish) {
  status_ = finish.status;
  gpus_.announce_errors();
  monitor_timer_.cancel();
  supervisor_timer_.cancel();
  leave_error_file();
  rendezvous_.close([this] { flush(steady_now(), console_.written_bytes()); });
}

void Host::on_signal(int signal) {
  if (rescuer_ != 0) {
    if (signal == SIGINT || ::waitpid(rescuer_, nullptr, WNOHANG) == rescuer_) {
      rescuer_ = 0;
      loop_.stop();
    }
  } else if (signal == SIGCHLD) {
    if (workers_) dispatch(workers_->reap());
  } else if (setup_.options.stop_signals.contains(signal)) {
    if (status_) {
      console_.flush(flush_slice);
      return loop_.stop();
    }
    dispatch({event::Interrupted{signal}});
  } else if (const auto spared = workers_ ? workers_->forward(signal) : std::vector<int>();
             !spared.empty()) {
    console_.announce(fmt::format("{} was not passed to {}: with no handler it would be fatal",
                                  signal_name(signal), list_numbers("rank", spared)));
  }
}

// The launcher has been killed. Leaving the store spares the other nodes the wait for its time-out.
void Host::abandon() {
  is_abandoned_ = true;
  if (status_) return loop_.stop();
  status_ = 128 + SIGKILL;
  gpus_.cancel();
  monitor_timer_.cancel();
  kill_descendants();
  rendezvous_.close([this] { loop_.stop(); });
}

void Host::observe(TimePoint last_time) {
  const TimePoint now = steady_now();
  monitor_timer_.start(setup_.options.health.monitor_interval, [this, now] { observe(now); });
  console_.announce_errors();
  gpus_.announce_errors();
  if (rendezvous_.job()->stage == Job::Stage::running) spares_->tend(now - last_time);
  const auto has_snapshot = [this] { return snapshots_ && snapshots_->holds_snapshot(); };
  dispatch(workers_->observe(now - last_time, has_snapshot));
  if (workers_) tallies_.offer(workers_->tallies(), *rendezvous_.job(), /*is_last=*/false);
  // Not sooner, so that a job which ends at once does without the thread.
  if (!mailbox_) {
    const Workers::Context& context = setup_.workers;
    const std::set folders{context.heartbeat_folder, context.logs.root};
    mailbox_.emplace(std::vector(folders.begin(), folders.end()), rendezvous_.job()->id);
  }
  serve_mailbox();
}

void Host::serve_mailbox() {
  if (!mailbox_ || status_) return;
  const Job& job = *rendezvous_.job();
  if (mailbox_->take_questions()) {
    wanted_survey_ = job.surveys + 1;
    dispatch({event::Asked{wanted_survey_}});
  }
  if (job.stage != Job::Stage::running) {
    mailbox_->answer("the job's workers are stopping or restarting");
  } else if (job.surveys_done >= wanted_survey_) {
    mailbox_->answer(job.stacks);
  }
}

// In slices, so that a signal can still end the wait for a slow reader.
void Host::flush(TimePoint last_progress, uint64_t written_bytes) {
  if (console_.flush(flush_slice)) return loop_.stop();
  if (console_.written_bytes() != written_bytes) last_progress = steady_now();
  if (status_ != 0 && steady_now() - last_progress > reader_patience) return loop_.stop();
  monitor_timer_.start(Seconds(0), [this, last_progress, written = console_.written_bytes()] {
    flush(last_progress, written);
  });
}

void Host::leave_error_file() {
  const auto path = get_variable("TORCHELASTIC_ERROR_FILE");
  const auto& job = rendezvous_.job();
  if (!path || status_ == 0 || !job || !job->failure) return;
  try {
    write_error_file(*path, *job->failure);
  } catch (const std::exception& error) {
    console_.announce(fmt::format("TORCHELASTIC_ERROR_FILE: {}", error.what()));
  }
}

}  // namespace xlaunch
