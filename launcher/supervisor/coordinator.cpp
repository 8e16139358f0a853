#include "launcher/supervisor/coordinator.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <utility>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/cuda.h"

namespace xlaunch {
namespace {

using Activity = Report::Activity;
using Cause = Job::Cause;
using Kind = Failure::Kind;
using Stage = Job::Stage;

constexpr Seconds first_reminder{1};
constexpr Seconds change_reminder{3};
constexpr Seconds idle_reminder{60};
// Nodes that come together cost one restart.
constexpr Seconds growth_batch{3};
constexpr Seconds longest_backoff{30};
constexpr Seconds healthy_run{60};
constexpr size_t most_named = 8;

// Someone else's SIGKILL says nothing about what the next attempt will do.
bool would_recur(const Failure& now, const Failure& before) {
  const bool external = now.kind == Kind::lost || now.caused_by_peer ||
                        (now.kind == Kind::exited && now.exit.signal == SIGKILL);
  return !external && now.kind == before.kind && now.exit == before.exit &&
         (now.kind != Kind::exited || now.message == before.message);
}

void append(std::vector<int>& to, const std::vector<int>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Coordinator::Coordinator(Rules rules, Job job, TimePoint now)
    : rules_(rules),
      job_(std::move(job)),
      attempt_start_(now),
      gathering_start_(now),
      next_reminder_(now + first_reminder) {
  for (const Member& member : job_.members) member_ids_.insert(member.id);
}

void Coordinator::update(const Node& node) {
  if (node.job_id != job_.id) return;
  if (!node.refusal.empty()) {
    if (rules_.has_all_nodes && job_.attempt < 0) {
      objections_[node.member.id] = node.refusal;
    } else if (news_.size() < most_named) {
      news_.push_back(node.refusal);
    }
    return;
  }
  nodes_.insert_or_assign(node.member.id, node);
  // Failures are ordered as they arrive, because the nodes' clocks may disagree.
  const bool current = node.report.attempt == job_.attempt && member_ids_.contains(node.member.id);
  if (current && node.report.failure) consider(*node.report.failure);
}

void Coordinator::remove(const std::string& id) {
  if (const auto objection = objections_.extract(id); objection && job_.stage != Stage::done) {
    news_.push_back(objection.mapped());
  }
  const auto node = nodes_.extract(id);
  if (!node || !member_ids_.contains(id)) return;
  Report report = node.mapped().report;
  if (report.attempt != job_.attempt ||
      !(report.leaving || report.activity == Activity::finished)) {
    return;
  }
  if (report.activity == Activity::running) report.activity = Activity::stopped;
  departed_.emplace(id, std::move(report));
}

const Job& Coordinator::advance(TimePoint now) {
  now_ = now;
  wake_time_.reset();
  announced_ = false;
  for (const std::string& text : std::exchange(news_, {})) announce(text);
  // The store goes with its host, so the job cannot outlive it.
  for (const auto& [id, node] : nodes_) {
    const bool takes_part = job_.stage != Stage::gathering && member_ids_.contains(id);
    if (node.hosts_store && node.report.leaving && !takes_part && job_.stage != Stage::done) {
      end(128 + node.report.interrupt,
          fmt::format("stopped by {} on {}", signal_name(node.report.interrupt), node.member.host));
    }
  }
  if (job_.stage == Stage::running) watch();
  if (job_.stage == Stage::stopping) conclude();
  if (job_.stage == Stage::gathering) gather();
  return job_;
}

void Coordinator::gather() {
  const std::vector<const Node*> present = candidates();
  const auto count = static_cast<int>(present.size());
  if (count < rules_.min_nodes) {
    enough_since_.reset();
    // An objection ends the job only once all nodes are here: a later one would wait in vain.
    if (!objections_.empty() && (count + std::ssize(objections_) >= rules_.max_nodes ||
                                 reached(gathering_start_ + rules_.join_timeout))) {
      return end(refusal_status, "the job cannot start: " + objections_.begin()->second);
    }
    if (reached(gathering_start_ + rules_.join_timeout)) {
      return end(1, fmt::format("gave up after {} of {}", format_duration(rules_.join_timeout),
                                describe_missing(present)));
    }
  } else {
    if (!enough_since_) enough_since_ = now_;
    if (count >= rules_.max_nodes || job_.attempt >= 0 ||
        reached(*enough_since_ + rules_.last_call_timeout)) {
      if (reached(not_before_)) start(rank_nodes(present, job_.members, rules_.max_nodes));
      return;
    }
  }
  const std::string missing = describe_missing(present);
  const bool has_changed = !last_missing_.empty() && missing != last_missing_;
  if (!reached(has_changed ? last_missing_time_ + change_reminder : next_reminder_)) return;
  announce(missing);
  last_missing_ = missing;
  last_missing_time_ = now_;
  reached(next_reminder_ = now_ + idle_reminder);
}

std::vector<const Node*> Coordinator::candidates() const {
  std::vector<const Node*> free;
  for (const auto& [id, node] : nodes_) {
    if (!node.report.leaving && node.report.activity != Activity::running) free.push_back(&node);
  }
  return free;
}

std::string Coordinator::describe_missing(const std::vector<const Node*>& present) const {
  std::vector<std::string> hosts;
  std::set<int> missing;
  for (int rank = 0; rules_.fixed_ranks && rank < rules_.max_nodes; ++rank) missing.insert(rank);
  for (const Node* node : present) {
    missing.erase(node->wanted_rank);
    if (hosts.size() < most_named) hosts.push_back(node->member.host);
  }
  if (present.size() > most_named) hosts.emplace_back("...");
  const auto count = static_cast<int>(present.size());
  std::string here = fmt::format("{} here ({})", count, fmt::join(hosts, ", "));
  if (rules_.listens_on_loopback) {
    here +=
        "; only this machine can join at a loopback address, so if others are to, give every node "
        "this one's real address";
  }
  if (rules_.fixed_ranks) {
    return fmt::format("waiting for {} of {} nodes; {}",
                       list_numbers("node rank", {missing.begin(), missing.end()}),
                       rules_.max_nodes, here);
  }
  if (count < rules_.min_nodes) {
    return fmt::format("waiting for {} more node(s); {}", rules_.min_nodes - count, here);
  }
  return fmt::format("waiting up to {} (last_call_timeout) for {} optional node(s); {}",
                     format_duration(rules_.last_call_timeout), rules_.max_nodes - count, here);
}

void Coordinator::start(const std::vector<const Node*>& nodes) {
  job_.stage = Stage::running;
  ++job_.attempt;
  job_.master_addr = nodes.front()->address;
  job_.master_port = nodes.front()->port;
  job_.members.clear();
  member_ids_.clear();
  for (const Node* node : nodes) {
    job_.members.push_back(node->member);
    member_ids_.insert(node->member.id);
  }
  departed_.clear();
  cause_.reset();
  surveyor_ = {};
  waiting_ranks_.clear();
  job_.surveys_done = job_.surveys;
  job_.stacks = job_.attempt > 0 ? "the job's workers have just restarted; ask again" : "";
  enough_since_.reset();
  attempt_start_ = now_;
  consider_growth();
}

const Report* Coordinator::report_of(const Member& member) const {
  static const Report running{.activity = Activity::running};
  if (const auto node = nodes_.find(member.id); node != nodes_.end()) {
    return node->second.report.attempt == job_.attempt ? &node->second.report : &running;
  }
  const auto departed = departed_.find(member.id);
  return departed == departed_.end() ? nullptr : &departed->second;
}

std::vector<const Report*> Coordinator::reports() const {
  std::vector<const Report*> found;
  for (const Member& member : job_.members) {
    if (const Report* report = report_of(member)) found.push_back(report);
  }
  return found;
}

bool Coordinator::all_members(bool (*holds)(const Report&)) const {
  return std::ranges::all_of(reports(), [&](const Report* report) { return holds(*report); });
}

void Coordinator::note_lost_members() {
  for (size_t rank = 0; rank < job_.members.size(); ++rank) {
    const Member& member = job_.members[rank];
    if (report_of(member) != nullptr) continue;
    return consider({.kind = Kind::lost,
                     .host = member.host,
                     .exit = {.code = 1},
                     .message = fmt::format("node {} ({}) was lost: its launcher died, or cannot "
                                            "be reached",
                                            rank, member.host)});
  }
}

void Coordinator::consider(const Failure& failure) {
  if (!cause_ || outranks(failure, *cause_)) cause_ = failure;
}

void Coordinator::watch() {
  note_lost_members();
  for (const Report* report : reports()) {
    if (report->interrupt != 0) return stop(Cause::interrupt, report->interrupt);
  }
  if (cause_) return stop(cause_->caused_by_peer ? Cause::suspicion : Cause::failure);
  if (all_members([](const Report& report) { return report.activity == Activity::finished; })) {
    return end(0, "");
  }
  if (all_members([](const Report& report) {
        return report.activity == Activity::finished || !report.stall.empty();
      })) {
    return stop(Cause::stall);
  }
  const Surveyor::Outcome outcome = surveyor_.advance(job_, reports());
  announce(outcome.notice);
  if (outcome.hang) {
    consider(outcome.hang->failure);
    waiting_ranks_ = outcome.hang->waiting;
    return stop(Cause::failure);
  }
  consider_growth();
}

void Coordinator::consider_growth() {
  const auto newcomers = std::ranges::count_if(
      candidates(), [&](const Node* node) { return !member_ids_.contains(node->member.id); });
  const auto room = rules_.max_nodes - std::ssize(job_.members);
  const bool nearly_done =
      !all_members([](const Report& report) { return report.activity != Activity::finished; });
  if (newcomers == 0 || room == 0 || nearly_done) return enough_since_.reset();
  if (!enough_since_) enough_since_ = now_;
  if (newcomers >= room ||
      reached(*enough_since_ + std::min(growth_batch, rules_.last_call_timeout))) {
    announce(fmt::format("restarting to take in {} more node(s)", std::min(newcomers, room)));
    stop(Cause::growth);
  }
}

void Coordinator::stop(Cause cause, int signal) {
  job_.stage = Stage::stopping;
  job_.cause = cause;
  job_.signal = signal;
}

void Coordinator::conclude() {
  note_lost_members();
  if (job_.cause == Cause::suspicion && cause_ && !cause_->caused_by_peer) stop(Cause::failure);
  if (!all_members([](const Report& report) { return report.activity != Activity::running; })) {
    return;
  }

  const bool none_lost = !cause_ || cause_->kind != Kind::lost;
  if (none_lost &&
      all_members([](const Report& report) { return report.activity == Activity::finished; })) {
    return end(0, "");
  }
  if (job_.cause == Cause::interrupt ||
      !all_members([](const Report& report) { return !report.leaving; })) {
    return conclude_interrupt();
  }
  if (job_.cause == Cause::growth) return regroup("");
  if (job_.cause != Cause::stall && cause_) return conclude_failure(*cause_);

  std::vector<std::string> stalls;
  for (const Member& member : job_.members) {
    const Report* report = report_of(member);
    if (report == nullptr || report->stall.empty() || stalls.size() == most_named) continue;
    stalls.push_back(fmt::format("on {}, {}", member.host, report->stall));
  }
  conclude_failure({.kind = Kind::stalled,
                    .exit = {.signal = SIGABRT},
                    .message = fmt::format("the job hangs: {}", fmt::join(stalls, "; "))});
}

void Coordinator::conclude_interrupt() {
  int signal = job_.signal;
  std::string where;
  bool store_stays = true;
  for (const Member& member : job_.members) {
    const Report* report = report_of(member);
    if (report == nullptr || !report->leaving) continue;
    if (where.empty()) signal = report->interrupt;
    if (where.empty()) where = " on " + member.host;
    const auto node = nodes_.find(member.id);
    if (node != nodes_.end() && node->second.hosts_store) store_stays = false;
  }
  // A script that dies of our signal is not reported. An earlier failure or a failed save is.
  const bool failed = cause_ && !cause_->caused_by_peer && (rules_.native || !cause_->late);
  if (failed) announce(summarize(*cause_, {}, {}));
  const std::string text =
      fmt::format("stopped by {}{}", signal_name(signal), rules_.max_nodes > 1 ? where : "");
  if (!where.empty() && store_stays && std::ssize(candidates()) >= rules_.min_nodes) {
    return regroup(text + "; going on without that node");
  }
  end(128 + signal, text);
}

void Coordinator::conclude_failure(Failure cause) {
  const bool is_diagnosed =
      (cause.kind == Kind::hung || cause.kind == Kind::stalled) && !cause.evidence.empty();
  if (!is_diagnosed) cause.evidence += examine_collectives(views_in(reports()));
  std::vector<int> failed;
  std::vector<int> waiting = cause.kind == Kind::hung ? waiting_ranks_ : std::vector<int>();
  int64_t step = -1;
  const Failure* own = nullptr;
  for (const Report* report : reports()) {
    const auto& failure = report->failure;
    if (own == nullptr && failure && !failure->caused_by_peer && !failure->late) own = &*failure;
    if (cause.kind != Kind::stalled) append(failed, report->failed_ranks);
    if (cause.kind == Kind::hung) append(waiting, report->waiting_ranks);
    step = std::max(step, report->step);
  }
  const bool progressed = step > job_.step;
  const bool recurs = job_.failure && !progressed && would_recur(cause, *job_.failure);
  job_.failure = cause;
  job_.step = step;

  const int status = cause.late && cause.exit.signal != 0 ? 1 : cause.exit.status();
  if (cause.kind == Kind::unstartable) return end(status, describe(cause));
  if (status == refusal_status && (rules_.native || cause.has_refused())) {
    return end(status, cause.message.empty() ? summarize(cause, {}, {}) : cause.message);
  }
  if (cause.kind == Kind::broken_peer_to_peer && !std::exchange(job_.without_peer_to_peer, true)) {
    announce(describe(cause));
    return regroup(fmt::format(
        "peer-to-peer between the GPUs is broken, often by the IOMMU or PCIe ACS; starting again "
        "with {}=1, which is slower. Set that yourself to skip the first attempt",
        peer_to_peer_variable));
  }
  if (rules_.native && status == broken_peer_to_peer_status) return end(status, describe(cause));
  // A loss is noticed late, so there is no telling which of the two came first.
  const bool is_unclear = cause.kind == Kind::lost && own != nullptr;
  if (is_unclear) std::erase(failed, own->rank);
  announce(summarize(cause, failed, waiting));
  if (is_unclear) announce("before that was noticed, " + describe(*own));
  if (cause.kind == Kind::lost && std::ssize(candidates()) >= rules_.min_nodes) {
    return regroup("going on without that node");
  }
  if (rules_.native && recurs) {
    return end(status, "not restarting: the same failure came back with no progress between");
  }
  if (job_.restarts >= rules_.max_restarts) {
    const std::string spent = fmt::format("giving up after {} restart(s)", job_.restarts);
    return end(status, job_.restarts > 0 ? spent : "");
  }
  if (progressed || now_ - attempt_start_ > healthy_run) job_.streak = 0;
  const Seconds delay(job_.streak == 0 ? 0 : std::ldexp(0.05, std::min(job_.streak, 16)));
  ++job_.streak;
  ++job_.restarts;
  const Seconds backoff = std::min(delay, longest_backoff);
  regroup(fmt::format("restart {} of {}{}", job_.restarts, rules_.max_restarts,
                      backoff > Seconds(0) ? " in " + format_duration(backoff) : ""),
          backoff);
}

void Coordinator::regroup(const std::string& notice, Seconds delay) {
  announce(notice);
  job_.stage = Stage::gathering;
  gathering_start_ = now_;
  not_before_ = now_ + delay;
  next_reminder_ = now_ + first_reminder;
  last_missing_.clear();
  enough_since_.reset();
}

void Coordinator::end(int status, const std::string& notice) {
  announce(notice);
  job_.stage = Stage::done;
  job_.status = status;
}

void Coordinator::announce(const std::string& notice) {
  if (notice.empty()) return;
  job_.notice = announced_ ? job_.notice + "\nxlaunch: " + notice : notice;
  if (!announced_) ++job_.notice_number;
  announced_ = true;
}

bool Coordinator::reached(TimePoint time) {
  if (now_ >= time) return true;
  wake_time_ = std::min(time, wake_time_.value_or(time));
  return false;
}

}  // namespace xlaunch
