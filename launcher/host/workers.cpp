#include "launcher/host/workers.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "env/base/error.h"
#include "env/base/progress.h"
#include "env/machine/cuda.h"
#include "env/worker/heartbeat_file.h"
#include "launcher/monitor/post_mortem.h"
#include "launcher/os/tree.h"

namespace xlaunch {
namespace {

using Target = action::Signal::Target;

// A stopped process acts on no signal but SIGKILL until it is continued.
void send(pid_t target, int signal) {
  ::kill(target, signal);
  if (signal != SIGKILL) ::kill(target, SIGCONT);
}

bool blames_the_file(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr && std::string_view(error.what()).starts_with("cannot execute");
}

void blame_peer_to_peer(Failure& failure, const std::optional<std::string>& setting) {
  failure.caused_by_peer = false;
  if (failure.message.empty()) failure.message = "a first transfer between the GPUs failed";
  if (!setting) {
    failure.kind = Failure::Kind::broken_peer_to_peer;
  } else if (setting == "1") {
    failure.message += fmt::format(
        "; that is with {}=1, so look for the cause with NCCL_DEBUG=INFO", peer_to_peer_variable);
  } else {
    failure.message += fmt::format("; your {}={} is left as it is, and 1 may help",
                                   peer_to_peer_variable, *setting);
  }
}

}  // namespace

Workers::Workers(Loop& loop, Console& console, const Context& context, const Placement& placement,
                 SparePool& spares, Callback reap_again)
    : loop_(loop),
      console_(console),
      context_(context),
      spares_(spares),
      placement_(placement),
      logs_(context.logs, placement, console),
      workers_(context.logs.options.local_workers),
      watchdog_(context.logs.options.health, context.logs.options.local_workers),
      memory_(loop, placement, context.logs.options.local_workers,
              !context.logs.options.gpus.empty(), std::move(reap_again)) {
  int local_rank = 0;
  for (Worker& worker : workers_) worker.local_rank = local_rank++;
  if (const HealthOptions& health = context.logs.options.health;
      health.probe && !context.logs.native) {
    probes_.emplace(loop, context.heartbeat_folder, health, local_rank,
                    [this](const std::string& text) { console_.announce(text); });
  }
}

Workers::~Workers() {
  for (Worker& worker : workers_) {
    if (worker.output) worker.output->close();
    if (worker.errors) worker.errors->close();
  }
}

std::vector<Event> Workers::start(const Variables& extra_variables) {
  std::vector<Event> events;
  for (Worker& worker : workers_) {
    try {
      start(worker, extra_variables);
    } catch (const std::exception& error) {
      Failure failure = identify(worker);
      failure.kind = Failure::Kind::unstartable;
      failure.exit.code = blames_the_file(error) ? refusal_status : 1;
      failure.message = error.what();
      if (blames_the_file(error)) failure.message += "; check its #! line, or name its interpreter";
      events.emplace_back(event::Exited{worker.local_rank, failure});
    }
  }
  return events;
}

void Workers::start(Worker& worker, const Variables& extra_variables) {
  auto [output_route, errors_route] = logs_.open_routes(worker.local_rank);
  if (errors_route.log) worker.log_path = errors_route.log->name;
  worker.heartbeat_file =
      context_.heartbeat_folder / fmt::format("heartbeat_{}", worker.local_rank);
  create_heartbeat_file(worker.heartbeat_file);

  SpawnRequest request = context_.command.request(placement_, worker.local_rank);
  request.environment.insert(extra_variables.begin(), extra_variables.end());
  request.environment[heartbeat_file_variable] = worker.heartbeat_file;
  request.environment["TORCHELASTIC_ERROR_FILE"] = logs_.error_file(worker.local_rank);
  if (probes_) probes_->admit(worker.local_rank, request.environment);
  if (const auto columns = terminal_columns();
      columns && errors_route.stream && !errors_route.log) {
    request.environment[terminal_columns_variable] =
        std::to_string(*columns - std::ssize(errors_route.prefix));
  }

  Pipe output = Pipe::open();
  Pipe errors = Pipe::open();
  request.output = output.write.get();
  request.errors = errors.write.get();
  worker.output.emplace(loop_, console_, std::move(output.read), std::move(output_route));
  worker.errors.emplace(loop_, console_, std::move(errors.read), std::move(errors_route));
  worker.pid = spares_.start(worker.local_rank, request);
  worker.alive = true;
  memory_.admit(worker.local_rank, worker.pid, request);
}

std::vector<Event> Workers::reap() {
  int wait_status = 0;
  rusage usage{};
  pid_t pid = 0;
  while ((pid = ::wait4(-1, &wait_status, WNOHANG, &usage)) > 0) {
    spares_.note_reaped(pid);
    const auto worker =
        std::ranges::find_if(workers_, [&](const Worker& w) { return w.alive && w.pid == pid; });
    const Exit exit = Exit::from_wait_status(wait_status);
    if (worker != workers_.end()) {
      exits_.push_back(bury(*worker, exit, usage.ru_maxrss * 1024));
    } else {
      memory_.note_stray(pid, exit);
    }
  }
  if (memory_.is_busy()) return {};
  for (event::Exited& exited : exits_) memory_.add_evidence(exited.end);
  std::vector<Event> events(exits_.begin(), exits_.end());
  exits_.clear();
  if (pid >= 0 && !has_only_spares()) return events;
  event::Vacated vacated{views()};
  if (probes_) probes_->recall(vacated.ranks);
  events.emplace_back(std::move(vacated));
  return events;
}

bool Workers::has_only_spares() const {
  const std::set<pid_t> spares = spares_.pids();
  return !spares.empty() && std::ranges::none_of(workers_, &Worker::alive) &&
         find_descendants(spares).empty();
}

event::Exited Workers::bury(Worker& worker, Exit exit, int64_t peak_bytes) {
  worker.alive = false;
  worker.has_finished = exit.status() == 0;
  const Pulse pulse = read_pulse(worker.heartbeat_file);
  event::Exited exited{worker.local_rank, identify(worker), pulse.step};
  exited.end.exit = exit;
  const auto state = probes_ ? probes_->refresh(worker.local_rank) : std::nullopt;
  if (state && state->step > 0) exited.step = std::max(exited.step, state->step);
  memory_.release(worker.local_rank);
  if (exit.status() == 0) return exited;

  worker.output->drain();
  worker.errors->drain();
  examine(exited.end, pulse, logs_.error_file(worker.local_rank), worker.errors->tail());
  memory_.examine({.local_rank = worker.local_rank,
                   .standard_error = worker.errors->tail(),
                   .step = std::max(exited.step, state ? state->step : -1),
                   .peak_resident_bytes = peak_bytes,
                   .has_launcher_killed = has_killed_,
                   .has_own_account = context_.logs.native,
                   .probe_folder = probes_ ? probes_->folder_of(worker.local_rank) : fs::path()},
                  exited.end);
  if (context_.logs.native && exit.code == broken_peer_to_peer_status) {
    blame_peer_to_peer(exited.end, context_.command.peer_to_peer_setting(placement_));
  }
  return exited;
}

Failure Workers::identify(const Worker& worker) const {
  return {.rank = placement_.first_rank + worker.local_rank,
          .host = context_.logs.host,
          .pid = worker.pid,
          .log_path = worker.log_path};
}

Probes::Views Workers::views() const {
  Probes::Views views;
  for (const Worker& worker : workers_) {
    RankView& view = views.emplace_back(RankView{.rank = placement_.first_rank + worker.local_rank,
                                                 .host = context_.logs.host,
                                                 .pid = worker.pid,
                                                 .log_path = worker.log_path,
                                                 .has_finished = worker.has_finished});
    if (!worker.alive) {
      view.remark = "ended";
    } else if (const Pulse pulse = read_pulse(worker.heartbeat_file); pulse.phase) {
      view.remark = whereabouts(pulse) + (pulse.waiting ? ", waiting for peers" : "");
    } else if (!probes_) {
      view.remark = "without the probe";
    } else {
      view.tail = last_lines(worker.errors->tail());
    }
  }
  return views;
}

void Workers::survey(std::function<void(Probes::Views)> done) {
  probes_ ? probes_->survey(views(), std::move(done)) : done(views());
}

Tallies Workers::tallies() const {
  if (!probes_) return {};
  return {placement_.attempt, placement_.first_rank, probes_->tallies()};
}

std::vector<Event> Workers::observe(Seconds elapsed, const std::function<bool()>& has_snapshot) {
  memory_.observe(elapsed);
  std::vector<Watchdog::Sample> samples;
  for (const Worker& worker : workers_) {
    samples.push_back({.alive = worker.alive});
    if (!worker.alive) continue;
    samples.back() = {
        .pulse = read_pulse(worker.heartbeat_file),
        .stopped = std::ranges::any_of(through_wrappers(worker.pid), is_stopped),
        .output_bytes = worker.output->received_bytes() + worker.errors->received_bytes(),
        .held_back = worker.output->is_held_back() || worker.errors->is_held_back()};
  }
  Watchdog::Finding finding = watchdog_.observe(samples, elapsed);
  for (int& rank : finding.waiting) rank += placement_.first_rank;
  const bool is_saving = std::ranges::any_of(samples, [](const Watchdog::Sample& sample) {
    return sample.pulse.phase == Phase::saving || sample.pulse.phase == Phase::finishing;
  });
  std::vector<Probes::Subject> subjects;
  for (const Worker& worker : workers_) {
    const Watchdog::Sample& sample = samples[worker.local_rank];
    subjects.push_back(
        {worker.alive ? worker.pid : 0, sample.pulse.beats, sample.output_bytes, sample.held_back});
  }
  const Quiet quiet = probes_ ? probes_->observe(subjects, elapsed) : Quiet{};
  const bool is_frozen = finding.since_beat >= Seconds(10) && has_snapshot();
  std::vector<Event> events = {
      event::Observed{finding.stall, finding.waiting, is_saving, quiet, is_frozen}};
  if (const auto& hang = finding.hang) {
    const Worker& worker = workers_.at(hang->local_rank);
    Failure failure = identify(worker);
    failure.kind = Failure::Kind::hung;
    failure.exit.signal = hang->stopped ? SIGKILL : SIGABRT;
    failure.message = hang->diagnosis;
    failure.tail = last_lines(worker.errors->tail());
    events.emplace_back(event::Hung{hang->local_rank, failure});
  }
  return events;
}

void Workers::signal(const action::Signal& order) {
  if (order.signal == SIGKILL) has_killed_ = true;
  if (order.target == Target::one_worker) {
    return signal_group(workers_.at(order.local_rank), order.signal);
  }
  if (order.target == Target::workers) {
    for (const Worker& worker : workers_) signal_group(worker, order.signal);
    return;
  }
  if (!has_children()) return;
  for (const Descendant& descendant : find_descendants(spares_.pids())) {
    const auto sent = signalled_groups_.find(descendant.group);
    // A shell's background jobs ignore SIGINT, and so have not been asked to stop yet.
    if (order.target == Target::everything || sent == signalled_groups_.end() ||
        (order.signal == SIGTERM && ignores_signal(descendant.pid, sent->second))) {
      send(descendant.pid, order.signal);
    }
  }
}

void Workers::signal_group(const Worker& worker, int signal) {
  // The number of a process that has been reaped may be another's by now.
  if (!worker.alive) return;
  if (signal == SIGABRT) {
    // The stack is all we want; a core file would be as large as the model.
    const rlimit none{};
    for (const pid_t pid : through_wrappers(worker.pid)) {
      ::prlimit(pid, RLIMIT_CORE, &none, nullptr);
    }
  }
  signalled_groups_[worker.pid] = signal;
  send(-worker.pid, signal);
}

std::vector<int> Workers::forward(int signal) {
  std::vector<int> spared;
  for (const Worker& worker : workers_) {
    if (!worker.alive) continue;
    const std::vector<pid_t> handlers = find_handlers(worker.pid, signal);
    for (const pid_t handler : handlers) ::kill(handler, signal);
    if (handlers.empty() && !ignores_signal(worker.pid, signal)) {
      spared.push_back(placement_.first_rank + worker.local_rank);
    }
  }
  return spared;
}

}  // namespace xlaunch
