#include "launcher/monitor/watchdog.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <tuple>

#include "env/base/file.h"
#include "env/base/text.h"
#include "env/worker/heartbeat_file.h"

namespace xlaunch {
namespace {

constexpr Seconds training_floor{30};
constexpr Seconds stopped_limit{10};
constexpr Seconds never{1e18};

bool is_training(const Pulse& pulse) {
  return pulse.phase == Phase::forward || pulse.phase == Phase::backward ||
         pulse.phase == Phase::optimizer || pulse.phase == Phase::evaluating;
}

// The Python package writes a refusal as text, since it may come before any of our C++ is loaded.
std::optional<std::string> read_refusal(const Descriptor& file) {
  constexpr std::string_view opening = "refused: ";
  std::string text(4096, '\0');
  text.resize(std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), 0), 0));
  return text.starts_with(opening) ? std::optional(text.substr(opening.size())) : std::nullopt;
}

}  // namespace

std::string whereabouts(const Pulse& pulse) {
  if (pulse.step <= 0) return fmt::format("in {}", phase_name(*pulse.phase));
  return fmt::format("in {} at update {}", phase_name(*pulse.phase), pulse.step);
}

Pulse read_pulse(const fs::path& path) {
  // Read rather than mapped: a worker that truncated a mapped file would crash the launcher.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  if (auto message = read_refusal(file)) return {.failure = std::move(*message)};
  HeartbeatRecord record{};
  // A program that was built with an earlier release of the library writes no `device_state`.
  constexpr ssize_t least_bytes = offsetof(HeartbeatRecord, device_state);
  if (::pread(file.get(), &record, sizeof record, 0) < least_bytes ||
      record.version != HeartbeatRecord::current_version) {
    return {.beats = static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 +
                     status.st_mtim.tv_nsec};
  }
  record.failure.back() = '\0';
  return {.beats = record.beats,
          .phase = static_cast<Phase>(record.phase),
          .step = record.step,
          .waiting = record.waits_for_peers(),
          .failure = record.failure.data(),
          .caused_by_peer = record.caused_by_peer != 0};
}

void create_heartbeat_file(const fs::path& path) {
  // systemd may empty /dev/shm when the user logs out.
  fs::create_directories(path.parent_path());
  const std::array<timespec, 2> epoch{};
  ::futimens(File::create(path, O_TRUNC).fd(), epoch.data());
}

Watchdog::Finding Watchdog::observe(const std::vector<Sample>& samples, Seconds elapsed) {
  // If the launcher was itself suspended, so most likely were the workers.
  elapsed = std::min(elapsed, options_.monitor_interval + Seconds(1));
  // A worker that waits for its reader holds up its peers, and a script's touch cannot say so.
  const bool is_reader_slow = std::ranges::any_of(samples, &Sample::held_back);
  for (size_t index = 0; index < workers_.size(); ++index) {
    Sample sample = samples.at(index);
    sample.held_back = is_reader_slow;
    update(workers_[index], sample, elapsed);
  }
  Finding finding{.hang = find_hang(), .stall = find_stall()};
  for (size_t index = 0; index < workers_.size(); ++index) {
    const History& worker = workers_[index];
    if (worker.last.alive) finding.since_beat = std::min(finding.since_beat, worker.since_beat);
    // Long enough to skip ordinary collectives, and short enough that the other nodes hear of the
    // wait before a hung worker is named.
    const Seconds long_wait = std::min(limit(worker), stopped_limit) / 2;
    if (worker.last.alive && worker.last.pulse.waiting && worker.since_beat >= long_wait) {
      finding.waiting.push_back(static_cast<int>(index));
    }
  }
  return finding;
}

void Watchdog::update(History& history, const Sample& sample, Seconds elapsed) {
  const Pulse& before = history.last.pulse;
  const bool has_beaten = sample.pulse.beats != before.beats;
  if (!sample.held_back) history.since_beat += elapsed;
  if (has_beaten && before.beats != 0 && (!before.phase || is_training(before))) {
    longest_gap_ = std::max(longest_gap_, history.since_beat);
  }
  if (has_beaten) history.since_beat = Seconds(0);

  const bool has_printed = sample.output_bytes != history.last.output_bytes || sample.held_back;
  history.since_sign = has_beaten || has_printed ? Seconds(0) : history.since_sign + elapsed;
  history.stopped_for = sample.stopped ? history.stopped_for + elapsed : Seconds(0);
  if (!history.first_step && is_training(sample.pulse) && sample.pulse.phase != Phase::evaluating) {
    history.first_step = sample.pulse.step;
  }
  history.last = sample;
}

Seconds Watchdog::limit(const History& history) const {
  const Pulse& pulse = history.last.pulse;
  if (pulse.beats == 0 || options_.hang_timeout == Seconds(0)) return never;
  Seconds floor = options_.hang_timeout.value_or(training_floor);
  // A touch does not say whether an evaluation or a save comes next.
  const bool is_slow = pulse.phase ? !is_training(pulse) : !options_.hang_timeout;
  const bool warming_up = pulse.phase && !options_.hang_timeout &&
                          (!history.first_step || pulse.step == *history.first_step);
  if (is_slow || warming_up) floor *= slow_factor;
  return std::max(floor, gap_factor * longest_gap_);
}

std::optional<Watchdog::Hang> Watchdog::find_hang() const {
  if (options_.hang_timeout == Seconds(0)) return std::nullopt;
  const Seconds stop_limit = std::min(stopped_limit, options_.hang_timeout.value_or(stopped_limit));
  const History* culprit = nullptr;
  const auto age = [](const History& h) { return std::tuple(h.since_beat, ~h.last.pulse.beats); };
  for (const History& worker : workers_) {
    if (!worker.last.alive) continue;
    const Pulse& pulse = worker.last.pulse;
    if (worker.stopped_for >= stop_limit) {
      return Hang{
          static_cast<int>(&worker - workers_.data()), true,
          fmt::format("has been stopped by a signal such as SIGSTOP for {}{}",
                      format_duration(stop_limit), pulse.phase ? ", " + whereabouts(pulse) : "")};
    }
    if (pulse.waiting || worker.stopped_for > Seconds(0) || worker.since_beat < limit(worker)) {
      continue;
    }
    if (culprit == nullptr || age(worker) > age(*culprit)) culprit = &worker;
  }
  if (culprit == nullptr) return std::nullopt;
  const Pulse& pulse = culprit->last.pulse;
  const std::string time = format_duration(culprit->since_beat);
  return Hang{static_cast<int>(culprit - workers_.data()), false,
              pulse.phase
                  ? fmt::format("is stuck {}, without progress for {}", whereabouts(pulse), time)
                  : fmt::format("is stuck: it has sent no heartbeat for {}", time)};
}

std::string Watchdog::find_stall() const {
  const auto all_alive = [&](auto holds) {
    return std::ranges::all_of(workers_,
                               [&](const History& h) { return !h.last.alive || holds(h); });
  };
  const auto first = std::ranges::find_if(workers_, [](const History& h) { return h.last.alive; });
  if (first == workers_.end()) return "";
  if (all_alive(
          [&](const History& h) { return h.last.pulse.waiting && h.since_beat >= limit(h); })) {
    return "every rank waits for a peer, the first " + whereabouts(first->last.pulse);
  }
  const auto silence = options_.silence_timeout;
  if (silence && all_alive([&](const History& h) { return h.since_sign >= *silence; })) {
    return fmt::format("no rank has printed or sent a heartbeat for {} (--silence_timeout)",
                       format_duration(*silence));
  }
  return "";
}

}  // namespace xlaunch
