#include "runtime/track/courier.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/formats/output_folder.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {
namespace {

constexpr size_t lines_at_once = 500;
constexpr int milliseconds_between_looks = 1000;
constexpr int longest_rest_milliseconds = 60'000;
constexpr std::chrono::seconds time_for_last_tries{3};

// The whole lines after that step. Only as much of the file's end is read as holds them.
Json::array_t metrics_after(int64_t step, const fs::path& path) {
  if (!is_there(path)) return {};
  const File file = File::open(path);
  const int64_t size = file.size();
  for (int64_t window = 1 << 12;; window *= 4) {
    std::string text(std::min(window, size), '\0');
    const int64_t start = size - std::ssize(text);
    if (::pread(file.fd(), text.data(), text.size(), start) != std::ssize(text)) return {};
    text.resize(text.rfind('\n') + 1);
    Json::array_t lines;
    bool has_reached = start == 0;
    for (const std::string_view written : pieces(text, '\n')) {
      Json line = Json::parse(written, nullptr, /*allow_exceptions=*/false);
      if (!line.contains("step") || !line["step"].is_number_integer()) continue;
      has_reached |= line["step"] <= step;
      if (line["step"] > step) lines.push_back(std::move(line));
    }
    if (has_reached) return lines;
  }
}

// As summary.json has it. A run without one has failed, or else goes on.
std::string status_of_run(const fs::path& folder, bool has_ended) try {
  return read_json_object(folder / summary_file).at("status");
} catch (const std::exception&) {
  return has_ended ? "failed" : "";
}

// Whether the launcher has said that the job is over, or is gone.
bool wait_for_end(int milliseconds) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, milliseconds) > 0;
}

// Another launcher has the run if rank 0 is on its node, and before this job's workers have begun.
bool follow_run(const std::string& kind, TrackedRun run, const std::string& launch_id) {
  const fs::path folder = run.folder;
  std::optional<Courier> courier;
  for (int rest = milliseconds_between_looks;;) {
    const bool has_ended = wait_for_end(rest);
    const auto record = RunRecord::read(folder);
    if (!record || record->launch_id != launch_id) {
      if (has_ended) return true;
      courier.reset();
      continue;
    }
    run.settings = record->settings;
    if (!courier) courier.emplace(kind, run);
    if (has_ended) return courier->finish(status_of_run(folder, has_ended));
    rest = courier->deliver() ? milliseconds_between_looks
                              : std::min(2 * rest, longest_rest_milliseconds);
    if (courier->has_given_up()) return false;
  }
}

}  // namespace

std::string TrackedRun::name() const {
  return watch.run_name.empty() ? fs::canonical(folder).filename().string() : watch.run_name;
}

Courier::Courier(std::string kind, TrackedRun run)
    : kind_(std::move(kind)),
      run_(std::move(run)),
      file_(run_.folder / (kind_ == "mlflow" ? mlflow_file : wandb_file)) {}

bool Courier::deliver() {
  return attempt([&] { send_new_lines(); });
}

bool Courier::finish(const std::string& status) {
  const auto send_all = [&] {
    send_new_lines();
    tracker_->close(status);
  };
  const auto last_try = std::chrono::steady_clock::now() + time_for_last_tries;
  while (!attempt(send_all)) {
    if (has_given_up_ || std::chrono::steady_clock::now() > last_try) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds_between_looks));
  }
  return true;
}

bool Courier::attempt(const std::function<void()>& step) try {
  step();
  if (std::exchange(is_troubled_, false)) notice("{} has caught up", kind_);
  return true;
} catch (const std::exception& error) {
  tracker_.reset();
  has_given_up_ = dynamic_cast<const Refusal*>(&error) != nullptr;
  if (has_given_up_ || !std::exchange(is_troubled_, true)) {
    notice("{} {}: {}", kind_, has_given_up_ ? "gets nothing" : "falls behind", error.what());
  }
  return false;
}

void Courier::send_new_lines() {
  if (!tracker_) {
    if (is_there(file_)) {
      const Json noted = read_json_object(file_);
      id_ = noted.at("place") == place() ? noted.at("run_id") : "";
      step_ = noted.at("step");
    }
    tracker_ = kind_ == "mlflow" ? make_mlflow_tracker(run_) : make_wandb_tracker(run_);
    const std::string id = tracker_->open(id_);
    if (std::exchange(id_, id) != id && std::exchange(step_, 0) > 0) {
      notice("{} does not have the earlier run there, so a new one gets all of it", kind_);
    }
    note_progress();
  }
  const Json::array_t lines = metrics_after(step_, run_.folder / metrics_file);
  for (size_t first = 0; first < lines.size(); first += lines_at_once) {
    const Json::array_t some(lines.begin() + first,
                             lines.begin() + std::min(first + lines_at_once, lines.size()));
    if (time_ == 0) {
      time_ = std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    }
    tracker_->send(some, time_);
    time_ = 0;
    step_ = some.back()["step"];
    note_progress();
  }
}

std::string Courier::place() const {
  const WatchSpec& watch = run_.watch;
  if (kind_ == "mlflow") return watch.project;
  const std::string mode =
      watch.wandb_mode.empty() ? get_variable("WANDB_MODE").value_or("online") : watch.wandb_mode;
  return fmt::format("{} {}/{}", mode, watch.wandb_entity, watch.project);
}

void Courier::note_progress() const {
  fs::create_directory(file_.parent_path());
  write_file_atomically(file_,
                        Json{{"run_id", id_}, {"step", step_}, {"place", place()}}.dump() + "\n");
}

bool track_run(const JobSpec& job, const std::string& launch_id) {
  TrackedRun run{.folder = job.output.folder, .watch = job.watch};
  if (const auto record = RunRecord::read(run.folder)) run.settings = record->settings;
  // Each has a thread, so that a slow one does not hold the other up.
  std::vector<std::future<bool>> outcomes;
  for (const auto& [kind, is_wanted] :
       {std::pair{"mlflow", job.watch.mlflow}, {"wandb", job.watch.wandb}}) {
    if (!is_wanted) continue;
    outcomes.push_back(std::async(std::launch::async, [&, kind] {
      return launch_id.empty()
                 ? Courier(kind, run).finish(status_of_run(run.folder, /*has_ended=*/false))
                 : follow_run(kind, run, launch_id);
    }));
  }
  bool has_all = true;
  for (std::future<bool>& outcome : outcomes) has_all &= outcome.get();
  return has_all;
}

}  // namespace xlaunch
