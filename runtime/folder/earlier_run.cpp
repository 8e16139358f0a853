#include "runtime/folder/earlier_run.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/folder/result.h"
#include "runtime/formats/output_folder.h"
#include "runtime/telemetry/history.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {

namespace {

constexpr const char* replaced_folder = ".replaced";
// While logs move in or out. Those in it and those outside are then all the old run's.
constexpr const char* moving_folder = ".replaced.moving";
constexpr std::string_view superseded_prefix = "superseded-";
constexpr const char* outgoing_mark = ".outgoing";

// Relative to `output`.
std::vector<fs::path> logs_in(const fs::path& output) {
  std::vector<fs::path> names = recorded_files(output);
  for (const char* name : {completions_file, summary_file, metrics_file, record_file}) {
    if (fs::exists(fs::symlink_status(output / name))) names.emplace_back(name);
  }
  return names;
}

std::vector<fs::path> outgoing_runs(const fs::path& output) {
  std::vector<fs::path> runs;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(output, absent)) {
    if (entry.path().filename().string().starts_with(superseded_prefix) &&
        is_there(entry.path() / outgoing_mark)) {
      runs.push_back(entry.path());
    }
  }
  return runs;
}

fs::path next_superseded(const fs::path& output) {
  for (int number = 1;; ++number) {
    fs::path folder = output / fmt::format("{}{}", superseded_prefix, number);
    if (!fs::exists(fs::symlink_status(folder))) return folder;
  }
}

// The run goes on in its own logs, and cuts the metrics back, so these are copies.
void copy_logs(const fs::path& output, const fs::path& folder) {
  fs::create_directory(folder);
  for (const char* name : {record_file, summary_file, metrics_file, completions_file}) {
    if (fs::is_regular_file(output / name)) fs::copy_file(output / name, folder / name);
  }
}

void link_model(const fs::path& output, const fs::path& folder) {
  for (const fs::path& file : model_files_in(output)) {
    const fs::path link = folder / file.lexically_relative(output);
    // A kill may have left half a copy.
    fs::remove_all(link);
    if (fs::exists(file)) link_or_copy(file, link);
  }
}

}  // namespace

bool is_being_replaced(const fs::path& output) {
  return is_real_folder(output / replaced_folder);
}

fs::path logs_of_saved_run(const fs::path& output) {
  return is_being_replaced(output) ? output / replaced_folder : output;
}

std::vector<int64_t> own_checkpoint_steps(const fs::path& output) {
  return is_being_replaced(output) ? std::vector<int64_t>() : checkpoint_steps(output);
}

void set_run_aside(const fs::path& output) {
  fs::create_directory(output / moving_folder);
  for (const fs::path& name : logs_in(output)) {
    move_file(output / name, output / moving_folder / name);
  }
  fs::rename(output / moving_folder, output / replaced_folder);
  sync_folder(output);
}

bool is_half_set_aside(const fs::path& output) {
  return is_real_folder(output / moving_folder);
}

void restore_replaced_run(const fs::path& output) {
  const fs::path moving = output / moving_folder;
  if (is_being_replaced(output)) {
    remove_logs(output);
    fs::rename(output / replaced_folder, moving);
  }
  if (!is_half_set_aside(output)) return;
  for (const fs::path& name : files_below(moving)) move_file(moving / name, output / name);
  fs::remove_all(moving);
}

void remove_logs(const fs::path& output) {
  for (const fs::path& name : logs_in(output)) fs::remove(output / name);
}

std::optional<fs::path> supersede_after(const fs::path& output, int64_t step, bool with_model) {
  std::vector<int64_t> later = checkpoint_steps(output);
  std::erase_if(later, [&](int64_t other) { return other <= step; });
  if (later.empty() && !with_model) return std::nullopt;
  fs::path folder = next_superseded(output);
  copy_logs(output, folder);
  // The trackers' runs show what is given up here, so the job gets new ones.
  for (const fs::path note : {mlflow_file, wandb_file}) {
    if (is_there(output / note)) fs::rename(output / note, folder / note.filename());
  }
  if (with_model) link_model(output, folder);
  for (const int64_t other : later) {
    fs::rename(checkpoint_path(output, other), checkpoint_path(folder, other));
  }
  return folder;
}

void keep_former_best(const fs::path& output, int64_t best_step) {
  const fs::path best = checkpoint_path(output, best_step);
  if (!fs::exists(best) && model_files_in(output).empty()) return;
  const fs::path folder = next_superseded(output);
  copy_logs(output, folder);
  link_model(output, folder);
  for (const fs::path& name : fs::exists(best) ? files_below(best) : std::vector<fs::path>()) {
    link_or_copy(best / name, checkpoint_path(folder, best_step) / name);
  }
  sync_folder(folder);
  notice("the result so far, whose best step was {}, is kept in {}", best_step, folder.string());
}

void make_outgoing(const fs::path& output, const fs::path& logs) {
  link_model(output, logs);
  for (const int64_t step : checkpoint_steps(output)) {
    fs::rename(checkpoint_path(output, step), checkpoint_path(logs, step));
  }
  File::create(logs / outgoing_mark, 0);
  const fs::path folder = next_superseded(output);
  fs::rename(logs, folder);
  notice("the earlier run is moved to {}, and stays there unless this job proves sound",
         folder.string());
}

void drop_outgoing_run(const fs::path& output) try {
  for (const fs::path& run : outgoing_runs(output)) {
    const std::vector<int64_t> steps = checkpoint_steps(run);
    // Under this name, the next owner removes what a kill leaves of it.
    const fs::path bin = output / ".checkpoint-outgoing.removed";
    fs::rename(run, bin);
    notice("the new run in {} is sound, so the earlier run's logs{} are removed", output.string(),
           steps.empty() ? "" : fmt::format(" and its checkpoints up to step {}", steps.front()));
    fs::remove_all(bin);
  }
} catch (const std::runtime_error& error) {
  notice("the earlier run could not be removed: {}", error.what());
}

void keep_outgoing_run(const fs::path& output) {
  for (const fs::path& run : outgoing_runs(output)) fs::remove(run / outgoing_mark);
}

bool is_real_folder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(fs::symlink_status(path, absent));
}

std::vector<fs::path> files_below(const fs::path& folder) {
  std::vector<fs::path> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!is_real_folder(entry)) names.push_back(entry.path().lexically_relative(folder));
  }
  std::ranges::sort(names);
  return names;
}

void move_file(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  // A folder on the way may be a link to another disk.
  if (error != std::errc::cross_device_link) {
    fail("cannot move {} to {}: {}", from.string(), to.string(), error.message());
  }
  fs::copy_file(from, to, fs::copy_options::overwrite_existing);
  fs::remove(from);
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  std::error_code error;
  fs::create_hard_link(fs::canonical(from), to, error);
  if (!error) return;
  fs::copy(from, to, fs::copy_options::recursive, error);
  if (error) fail("cannot write {}: {}", to.string(), error.message());
  if (fs::is_regular_file(to)) File::open(to).sync();
}

}  // namespace xlaunch
