#include "runtime/train/safeguard.h"

#include <algorithm>

#include "env/base/text.h"
#include "env/worker/span.h"
#include "runtime/telemetry/timeline.h"

namespace xlaunch {
namespace {

using Verdict = SnapshotWriter::Verdict;

enum Vote : size_t { busy_vote, verdict_vote, wait_vote };

constexpr double short_interval_seconds = 7;
constexpr double unnoticed_seconds = 0.1;
constexpr double short_job_seconds = 60;

double now() {
  return Timeline::steady_seconds();
}

Medium medium_of(SnapshotPlace place) {
  return place == SnapshotPlace::memory ? Medium::memory : Medium::disk;
}

}  // namespace

Safeguard::Safeguard(const Setup& setup, Learner& learner, Results& results, Reporter& reporter)
    : setup_(setup),
      learner_(learner),
      results_(results),
      reporter_(reporter),
      plan_(plan_snapshots(setup.plan)),
      kept_step_(learner.steps()),
      figures_{plan_.place} {}

void Safeguard::begin() {
  interval_ = interval_of(SnapshotCost::guess(plan_.place, plan_.part_bytes));
  began_ = paid_until_ = now();
  if (!setup_.vault) return;
  const double in_memory = setup_.vault->held_bytes(Medium::memory) > 0 ? 1 : 0;
  const bool leaves_memory =
      learner_.agent().control().reduce_numbers({in_memory}, Reduction::max)[0] > 0 &&
      plan_.place != SnapshotPlace::memory;
  const bool is_only_copy = setup_.checkpoint && setup_.checkpoint->is_snapshot() &&
                            setup_.saved_step != learner_.steps();
  if (!is_only_copy) {
    if (leaves_memory) discard();
  } else if (leaves_memory) {
    // Before the first update needs that memory.
    while (plan_.place != SnapshotPlace::nowhere && figures_.count == 0 && !has_said_not_finite_) {
      start_and_finish();
    }
    if (figures_.count == 0) discard();
  } else if (learner_.agent().env().node_count > 1) {
    // Some of the state may now lie on one node alone.
    kept_step_ = -1;
    interval_ = 0;
    if (plan_.place <= SnapshotPlace::disk) start_and_finish();
  }
}

// While a checkpoint is being written, no snapshot is taken. A restart from one would skip it.
bool Safeguard::is_busy() {
  const bool is_saving = !learner_.saver().poll();
  return (writer_ && !writer_->poll()) || is_saving;
}

// Whether the job, at its pace so far, ends within a minute, and before it has made up for setting
// the room aside. One that has had a fault gets its snapshots whatever they cost.
bool Safeguard::is_too_short_for_room() const {
  const SnapshotCost cost = SnapshotCost::guess_for_room(plan_);
  const int64_t made = learner_.steps() - first_step_;
  if (made == 0 || learner_.agent().env().attempt > 0 || cost.beside < unnoticed_seconds) {
    return false;
  }
  const auto steps = static_cast<double>(setup_.plan.steps.value_or(0) - first_step_);
  return (now() - began_) / static_cast<double>(made) * steps <
         std::min(interval_of(cost), short_job_seconds);
}

Safeguard::Ballot Safeguard::cast() {
  Ballot ballot{};
  if (is_busy()) {
    ballot[busy_vote] = 1;
    return ballot;
  }
  if (task_ == Task::furnishing || task_ == Task::taking) {
    ballot[verdict_vote] = static_cast<double>(writer_->result().verdict);
  }
  if (task_ == Task::saving && !learner_.saver().problem().empty()) {
    ballot[verdict_vote] = static_cast<double>(Verdict::no_room);
    return ballot;
  }
  if (task_ == Task::taking || task_ == Task::saving) interval_ = interval_of(cost_of_task());
  // The room is set aside early enough for the first snapshot to be on time.
  const bool lacks_room = plan_.place <= SnapshotPlace::disk && !is_furnished_;
  const bool is_room_next = lacks_room && task_ == Task::none;
  const double wait = is_room_next ? interval_ / 4 : interval_ + instalment();
  ballot[wait_vote] = is_room_next && is_too_short_for_room() ? wait : paid_until_ + wait - now();
  return ballot;
}

void Safeguard::follow(const Ballot& votes, bool may_take) {
  if (votes[busy_vote] > 0) return;
  conclude(static_cast<Verdict>(votes[verdict_vote]));
  const std::vector<SaveTimes>& saves = learner_.saver().published();
  if (!saves.empty()) kept_step_ = std::max(kept_step_, saves.back().step);
  if (may_take && votes[wait_vote] <= 0 && learner_.steps() > kept_step_) start();
}

void Safeguard::conclude(Verdict verdict) {
  if (task_ == Task::none) return;
  if (task_ == Task::saving && verdict == Verdict::no_room) {
    task_ = Task::none;
    return move_on("an interim checkpoint was not saved: " + learner_.saver().problem());
  }
  const SnapshotCost cost = cost_of_task();
  const Task task = std::exchange(task_, Task::none);
  figures_.seconds += cost.of_training(setup_.plan.situation.machine.hardware.processor);
  if (verdict == Verdict::no_room) {
    const auto problems = learner_.agent().control().exchange(writer_->result().problem);
    writer_->retreat();
    return move_on(std::ranges::max(problems));
  }
  if (verdict == Verdict::not_finite) {
    if (std::exchange(has_said_not_finite_, true)) return;
    return reporter_.say(
        fmt::format("step {} gets no snapshot: its weights or moments are not finite", kept_step_));
  }
  if (task == Task::furnishing) {
    is_furnished_ = true;
    owed_seconds_ += interval_of(cost);
    figures_.bytes = writer_->bytes();
    return;
  }
  task == Task::taking ? writer_->accept() : discard();
  ++figures_.count;
}

void Safeguard::start() {
  if (plan_.place == SnapshotPlace::nowhere) return;
  const Span span(Activity::saving);
  if (plan_.place == SnapshotPlace::checkpoints) {
    if (!results_.save_interim()) return move_on("the output folder's disk is nearly full");
    return begin_copy(Task::saving);
  }
  if (!writer_) writer_.emplace(learner_, *setup_.vault, setup_.companions);
  if (!is_furnished_) {
    task_ = Task::furnishing;
    return writer_->furnish(medium_of(plan_.place));
  }
  const double began = now();
  begin_copy(Task::taking);
  // The lines that lead up to a snapshot must outlive their node, as the snapshot does.
  if (learner_.agent().env().node_count > 1) reporter_.sync_metrics();
  SnapshotLabel label{.id = {learner_.agent().env().attempt, ++serial_},
                      .manifest = learner_.describe(results_.describe_state())};
  if (setup_.job.adapter.is_used) label.trained_tokens = setup_.job.adapter.trained_tokens;
  preparing_seconds_ = now() - began;
  writer_->take(std::move(label));
}

// A copy can begin only between two updates. The time that it waited for that counts towards the
// next, up to one interval.
void Safeguard::begin_copy(Task task) {
  task_ = task;
  kept_step_ = learner_.steps();
  const double repaid = instalment();
  owed_seconds_ -= repaid;
  paid_until_ = std::max(paid_until_ + interval_ + repaid, now() - interval_);
}

// Setting the room aside costs as much as many snapshots. Waiting that off at once would leave the
// job unprotected, so it only stretches the intervals that are short.
double Safeguard::instalment() const {
  return std::min({owed_seconds_, interval_, std::max(short_interval_seconds - interval_, 0.0)});
}

void Safeguard::start_and_finish() {
  start();
  if (writer_) writer_->finish();
  learner_.saver().finish();
  const Ballot own = cast();
  const auto votes =
      learner_.agent().control().reduce_numbers({own.begin(), own.end()}, Reduction::max);
  conclude(static_cast<Verdict>(votes[verdict_vote]));
}

void Safeguard::move_on(const std::string& cause) {
  using enum SnapshotPlace;
  const SnapshotPlace after_memory = plan_.fits_disk ? disk : checkpoints;
  plan_.place = plan_.place == memory ? after_memory : plan_.place == disk ? checkpoints : nowhere;
  figures_.place = plan_.place;
  figures_.bytes = 0;
  is_furnished_ = false;
  reporter_.say(fmt::format("{}, so from now on {}", cause, consequence_of(plan_.place)));
}

void Safeguard::discard() {
  writer_.reset();
  is_furnished_ = false;
  if (!setup_.vault) return;
  const auto slots = setup_.vault->slots_of(learner_.agent().env().rank);
  // Releasing takes long enough for a kill to come between.
  for (const SnapshotSlot& slot : slots) slot.unseal();
  for (const SnapshotSlot& slot : slots) slot.release();
}

SnapshotCost Safeguard::cost_of_task() const {
  if (task_ == Task::saving) {
    const SaveTimes& save = learner_.saver().published().back();
    return {save.stalled.count(), save.writing.count()};
  }
  SnapshotCost cost = writer_->result().cost;
  if (task_ == Task::taking) cost.stalled += preparing_seconds_;
  return cost;
}

double Safeguard::interval_of(const SnapshotCost& cost) const {
  return cost.interval(setup_.plan.situation.machine.hardware.processor);
}

}  // namespace xlaunch
