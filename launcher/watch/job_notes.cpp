#include "launcher/watch/job_notes.h"

#include <future>
#include <thread>
#include <utility>

#include "env/base/error.h"
#include "env/machine/machine.h"
#include "runtime/telemetry/history.h"

namespace xlaunch {

namespace {

// A file system that hangs may be the very cause of a failure, and must not hold the launcher too.
constexpr std::chrono::seconds disk_patience{2};

}  // namespace

void JobNotes::operator()(const Job& job, bool leads) {
  using Stage = LauncherNote::Stage;
  // A restart without delay is announced together with the next attempt.
  const int attempt = std::exchange(attempt_, job.attempt);
  const bool is_news = std::exchange(notice_number_, job.notice_number) != job.notice_number;
  const bool ends = job.stage == Job::Stage::done && !std::exchange(has_ended_, true);
  if (!leads || attempt < 0 || !(is_news || ends)) return;
  const bool goes_on = job.stage == Job::Stage::running && job.attempt == attempt;
  const Stage live_stage = goes_on ? Stage::running : Stage::restarting;
  unwritten_.push_back({.time = seconds_since_epoch(),
                        .job_id = job.id,
                        .attempt = attempt + earlier_starts_,
                        .stage = ends ? Stage::ended : live_stage,
                        .status = job.status,
                        .text = is_news ? job.notice : ""});

  std::packaged_task task(
      [output = output_, notes = unwritten_] { return add_launcher_notes(output, notes); });
  std::future<bool> was_ours = task.get_future();
  std::thread writer(std::move(task));
  const bool is_late = was_ours.wait_for(disk_patience) != std::future_status::ready;
  is_late ? writer.detach() : writer.join();
  try {
    if (is_late || was_ours.get()) unwritten_.clear();
  } catch (const std::runtime_error& error) {
    notice("the run's history lacks what the launcher said: {}", error.what());
  }
}

}  // namespace xlaunch
