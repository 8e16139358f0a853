#include "runtime/folder/drafts.h"

#include <algorithm>
#include <random>
#include <sstream>

#include "env/base/error.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"
#include "runtime/formats/output_folder.h"
#include "runtime/formats/weight_files.h"

namespace xlaunch {

namespace {

constexpr std::string_view draft_suffix = ".partial";
constexpr std::string_view ready_suffix = ".ready";
constexpr std::string_view carried_suffix = ".carried";
constexpr std::string_view removed_suffix = ".removed";
constexpr const char* ready_model = ".model.ready";
// In a ready model: the names of the folder's files that must go before any of its own arrives.
constexpr const char* stale_list = ".stale";

fs::path hidden(const fs::path& path, std::string_view suffix) {
  return path.parent_path() / fmt::format(".{}{}", path.filename().string(), suffix);
}

// The checkpoints of `output` that have a hidden twin with this suffix.
std::vector<fs::path> awaited_checkpoints(const fs::path& output, std::string_view suffix) {
  std::vector<fs::path> checkpoints;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(output, absent)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(".checkpoint-") && name.ends_with(suffix)) {
      checkpoints.push_back(output / name.substr(1, name.size() - 1 - suffix.size()));
    }
  }
  return checkpoints;
}

// Takes a checkpoint's name away at once. Deleting it, which is slow, is left to the caller.
fs::path retire(const fs::path& checkpoint) {
  fs::path removed = hidden(checkpoint, removed_suffix);
  fs::remove_all(removed);
  if (fs::exists(checkpoint)) fs::rename(checkpoint, removed);
  return removed;
}

// A model does not load without its weights or their index, so those come last and go first. The
// record vouches for it all.
int place_in_arrival(const fs::path& file) {
  if (file.filename() == record_file) return 3;
  if (file.filename() == weights_index_file) return 2;
  return is_weights_file(file) ? 1 : 0;
}

void install_model(const fs::path& folder) {
  const fs::path ready = folder / ready_model;
  if (fs::exists(ready / stale_list)) {
    const std::vector<fs::path> present = model_files_in(folder);
    std::istringstream names(read_file(ready / stale_list, size_t{1} << 20));
    for (std::string name; std::getline(names, name);) {
      if (std::ranges::count(present, folder / name) > 0) fs::remove_all(folder / name);
    }
    fs::remove(ready / stale_list);
  }
  std::vector<fs::path> names = files_below(ready);
  std::ranges::stable_sort(names, {}, place_in_arrival);
  for (const fs::path& name : names) {
    if (!name.string().starts_with('.')) move_file(ready / name, folder / name);
  }
  sync_folder(folder);
  fs::remove_all(ready);
}

bool have_same_content(const fs::path& first, const fs::path& second) {
  return fs::is_regular_file(first) && fs::is_regular_file(second) &&
         MappedFile(first).bytes() == MappedFile(second).bytes();
}

// As write_file_atomically names its drafts: .NAME.0123abcd.tmp
bool is_temporary(std::string_view name) {
  constexpr size_t tail = std::string_view(".0123abcd.tmp").size();
  if (!name.starts_with('.') || !name.ends_with(".tmp") || name.size() <= tail + 1) return false;
  name.remove_prefix(name.size() - tail);
  return name.front() == '.' && name.find_first_not_of("0123456789abcdef", 1) == 9;
}

bool is_leftover(const std::string& name) {
  const bool is_ours = name.starts_with(".checkpoint-") || name.starts_with(".model") ||
                       name.starts_with(".adapter_model.");
  return is_temporary(name) ||
         (is_ours && (name.ends_with(draft_suffix) || name.ends_with(removed_suffix) ||
                      name.ends_with(carried_suffix)));
}

// Without file locks, nobody can be seen to use it.
bool is_in_use(const fs::path& draft) try {
  return fs::exists(draft / lock_file) && !FileLock::try_acquire(draft / lock_file);
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

fs::path draft_of(const fs::path& checkpoint) {
  return hidden(checkpoint, draft_suffix);
}

void publish_checkpoint(const fs::path& checkpoint) {
  fs::rename(draft_of(checkpoint), hidden(checkpoint, ready_suffix));
  settle(checkpoint.parent_path());
}

fs::path carried_path(const fs::path& checkpoint) {
  return hidden(checkpoint, carried_suffix);
}

void carry_checkpoint(const fs::path& source, const fs::path& checkpoint,
                      const std::function<void()>& on_progress) {
  const fs::path draft = draft_of(checkpoint);
  try {
    for (const fs::path& name : files_below(source)) {
      link_or_copy(source / name, draft / name);
      on_progress();
    }
    sync_folder(draft);
    fs::rename(draft, carried_path(checkpoint));
  } catch (const std::runtime_error&) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
}

void prune_checkpoints(const fs::path& output, int64_t newest, int64_t limit,
                       std::optional<int64_t> best) {
  std::vector<int64_t> steps = checkpoint_steps(output);
  std::erase_if(steps, [&](int64_t step) { return is_interim(checkpoint_path(output, step)); });
  const auto protected_count =
      std::ranges::count_if(steps, [&](int64_t step) { return step == newest || step == best; });
  std::erase_if(steps, [&](int64_t step) { return step >= newest || step == best; });
  for (int64_t i = std::max<int64_t>(limit - protected_count, 0); i < std::ssize(steps); ++i) {
    fs::remove_all(retire(checkpoint_path(output, steps[i])));
  }
}

void remove_interim_checkpoints(const fs::path& output, int64_t before_step,
                                std::optional<int64_t> best) {
  for (const int64_t step : own_checkpoint_steps(output)) {
    const fs::path checkpoint = checkpoint_path(output, step);
    if (step >= before_step || step == best || !is_interim(checkpoint)) continue;
    fs::remove_all(retire(checkpoint));
  }
}

bool is_interim(const fs::path& checkpoint) {
  return is_there(checkpoint / interim_file);
}

ModelDraft::ModelDraft(fs::path folder)
    : folder_(std::move(folder)),
      path_(folder_ / fmt::format(".model-{:08x}{}", std::random_device()(), draft_suffix)) {
  // A folder with a lock has an owner to do this.
  if (fs::exists(folder_) && !fs::exists(folder_ / lock_file)) {
    settle(folder_);
    remove_leftovers(folder_);
  }
  if (std::error_code error; !fs::create_directories(path_, error)) {
    fail("cannot write in {}: {}", folder_.string(), error.message());
  }
  try {
    lock_ = FileLock::try_acquire(path_ / lock_file);
  } catch (const std::runtime_error&) {
    // The lock only keeps another export from taking the draft for a leftover.
    lock_.reset();
  }
}

ModelDraft::~ModelDraft() {
  lock_.reset();
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void ModelDraft::publish() {
  const std::vector<fs::path> ours = model_files_in(path_);
  const auto name_in = [](const fs::path& folder, const fs::path& file) {
    return file.lexically_relative(folder);
  };
  const bool has_companions = !std::ranges::all_of(ours, is_weights_file);
  // One rename can exchange one file of weights. Otherwise the old weights must go first.
  const bool is_one_rename =
      std::ranges::count_if(ours, [&](const fs::path& file) {
        return is_weights_file(file) || !have_same_content(file, folder_ / name_in(path_, file));
      }) == 1;
  std::vector<fs::path> present = model_files_in(folder_);
  std::ranges::stable_sort(present, std::greater(), place_in_arrival);
  std::string stale;
  for (const fs::path& file : present) {
    const fs::path name = name_in(folder_, file);
    const bool is_ours = fs::exists(path_ / name);
    if (is_weights_file(name) ? !(is_ours && is_one_rename) : has_companions && !is_ours) {
      stale += name.string() + "\n";
    }
  }
  write_file_atomically(path_ / stale_list, stale);
  // Some file systems do not rename a folder in which a file is open.
  lock_.reset();
  fs::rename(path_, folder_ / ready_model);
  settle(folder_);
}

bool is_unsettled(const fs::path& folder) {
  return is_real_folder(folder / ready_model) ||
         !awaited_checkpoints(folder, ready_suffix).empty() || is_half_set_aside(folder);
}

void settle(const fs::path& folder) {
  if (is_half_set_aside(folder)) restore_replaced_run(folder);
  if (!is_unsettled(folder)) return;
  sync_folder(folder);
  std::vector<fs::path> removed;
  if (is_being_replaced(folder)) make_outgoing(folder, logs_of_saved_run(folder));
  for (const std::string_view suffix : {carried_suffix, ready_suffix}) {
    for (const fs::path& checkpoint : awaited_checkpoints(folder, suffix)) {
      removed.push_back(retire(checkpoint));
      fs::rename(hidden(checkpoint, suffix), checkpoint);
    }
  }
  if (is_real_folder(folder / ready_model)) install_model(folder);
  sync_folder(folder);
  // The save has succeeded, so what will not go is left to the next owner.
  std::error_code ignored;
  for (const fs::path& path : removed) fs::remove_all(path, ignored);
}

void remove_leftovers(const fs::path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (is_leftover(entry.path().filename()) && !is_in_use(entry)) fs::remove_all(entry);
  }
}

}  // namespace xlaunch
