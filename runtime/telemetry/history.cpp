#include "runtime/telemetry/history.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "env/machine/machine.h"
#include "runtime/telemetry/run_files.h"
#include "runtime/telemetry/tensorboard.h"
#include "runtime/telemetry/trace.h"

namespace xlaunch {

namespace {

constexpr double share_of_a_stretch = 0.01;
constexpr size_t latest_limit_bytes = size_t{64} << 20;

// A writer that was killed may have left half a line.
File open_at_a_new_line(const fs::path& path) {
  fs::create_directories(path.parent_path());
  File file = File::create(path, O_APPEND);
  const MappedFile mapped(path);
  const size_t whole = mapped.bytes().find_last_of("\r\n") + 1;
  if (whole < mapped.bytes().size()) fs::resize_file(path, whole);
  return file;
}

}  // namespace

History::History(fs::path output, const Start& start)
    : output_(std::move(output)),
      samples_(open_at_a_new_line(output_ / samples_file)),
      job_id_(start.job_id),
      start_time_(to_record(start)["time"]),
      version_(start.is_script() ? script_history_version : history_version) {
  append_record(samples_, to_line(to_record(start)));
  write_latest(Json::object());
}

std::optional<Sample> History::add(const Sample& sample, const std::vector<SlowRank>& slow_ranks) {
  seconds_ += sample.seconds;
  unwritten_.extend(sample);
  std::optional<Sample> stretch;
  if (unwritten_.seconds >= share_of_a_stretch * seconds_) {
    stretch = std::exchange(unwritten_, {});
    append_record(samples_, to_line(to_record(*stretch)));
  }
  Json slow = Json::array();
  for (const SlowRank& rank : slow_ranks) slow.push_back(to_record(rank));
  write_latest({{"sample", to_record(sample)}, {"slow_ranks", std::move(slow)}});
  return stretch;
}

void History::note(const SlowRank& slow) const {
  append_record(samples_, to_line(to_record(slow)));
}

void History::note(const FirstStep& first) const {
  append_record(samples_, to_line(to_record(first)));
}

void History::flush() {
  if (unwritten_.updates > 0) {
    append_record(samples_, to_line(to_record(std::exchange(unwritten_, {}))));
  }
}

void History::finish(std::string_view status) {
  flush();
  append_record(samples_,
                to_line({{"kind", "end"}, {"time", seconds_since_epoch()}, {"status", status}}));
}

// Not synced: training must not wait for a disk every second.
void History::write_latest(Json latest) const {
  latest.update({{"format_version", version_}, {"job_id", job_id_}, {"start_time", start_time_}});
  const fs::path path = output_ / latest_file;
  const fs::path draft = path.parent_path() / ".latest.partial";
  File::create(draft, O_TRUNC).write(to_line(latest));
  fs::rename(draft, path);
}

bool add_launcher_notes(const fs::path& output, const std::vector<LauncherNote>& notes) {
  if (notes.empty() || !fs::exists(output / latest_file)) return false;
  const Json latest = Json::parse(read_file(output / latest_file, latest_limit_bytes), nullptr,
                                  /*allow_exceptions=*/false);
  if (!latest.contains("job_id") || latest["job_id"] != notes.front().job_id) return false;
  std::string lines;
  for (const LauncherNote& note : notes) lines += to_line(to_record(note));
  append_record(open_at_a_new_line(output / launcher_file), lines);
  return true;
}

std::vector<fs::path> recorded_files(const fs::path& output) {
  std::vector<fs::path> names;
  for (const char* name : {samples_file, latest_file, launcher_file, mlflow_file, wandb_file}) {
    if (std::error_code absent; fs::exists(output / name, absent)) names.emplace_back(name);
  }
  for (const auto& [name, opening] : {std::pair{trace_file, trace_opening},
                                      {report_file, report_opening},
                                      {model_card_file, model_card_opening}}) {
    const fs::path path = output / name;
    if (::access(path.c_str(), R_OK) == 0 && has_opening(path, opening)) names.emplace_back(name);
  }
  for (const fs::path& file : event_files_in(output / tensorboard_folder)) {
    names.push_back(tensorboard_folder / file.filename());
  }
  return names;
}

}  // namespace xlaunch
