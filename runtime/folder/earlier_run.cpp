#include "runtime/folder/earlier_run.h"

#include <algorithm>

#include "env/base/error.h"
#include "runtime/folder/superseded.h"
#include "runtime/formats/output_folder.h"
#include "runtime/telemetry/history.h"

namespace xlaunch {

namespace {

constexpr const char* replaced_folder = ".replaced";
// While logs move in or out. Those in it and those outside are then all the old run's.
constexpr const char* moving_folder = ".replaced.moving";

bool is_real_folder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(fs::symlink_status(path, absent));
}

// Relative to `output`.
std::vector<fs::path> logs_in(const fs::path& output) {
  std::vector<fs::path> names = recorded_files(output);
  for (const char* name : {summary_file, metrics_file, record_file}) {
    if (fs::exists(fs::symlink_status(output / name))) names.emplace_back(name);
  }
  return names;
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
  if (with_model) link_model(output, folder);
  for (const int64_t other : later) {
    fs::rename(checkpoint_path(output, other), checkpoint_path(folder, other));
  }
  return folder;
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
