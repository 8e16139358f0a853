#include "runtime/folder/owner.h"

#include <sys/stat.h>

#include <chrono>
#include <random>
#include <system_error>
#include <thread>

#include "env/base/error.h"
#include "runtime/folder/commands.h"
#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

// Long enough for a killed job's workers to be gone.
constexpr auto patience = 3s;

bool lacks_locks(const std::system_error& error) {
  const int code = error.code().value();
  return code == ENOLCK || code == ENOSYS || code == EOPNOTSUPP;
}

std::pair<dev_t, ino_t> identity_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return {status.st_dev, status.st_ino};
}

bool holds_weights(const fs::path& folder) {
  return !checkpoint_steps(folder).empty() || holds_model(folder);
}

}  // namespace

// Without file locks the job that came last has the folder, and the other notices before it saves.
bool FolderOwner::try_lock() {
  if (std::error_code error; !fs::create_directories(path_, error) && error) {
    refuse("cannot create {}: {}; choose another --output_dir", path_.string(), error.message());
  }
  lock_.reset();
  try {
    lock_ = FileLock::try_acquire(path_ / lock_file);
    identity_ = identity_of(path_ / lock_file);
    return lock_.has_value();
  } catch (const std::system_error& error) {
    if (!lacks_locks(error)) refuse("{}; choose another --output_dir", error.what());
  }
  std::random_device random;
  token_ = fmt::format("{:08x}{:08x}\n", random(), random());
  write_file_atomically(path_ / lock_file, token_);
  return true;
}

bool FolderOwner::try_hold() {
  for (const auto deadline = std::chrono::steady_clock::now() + patience; !try_lock();) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(10ms);
  }
  settle(path_);
  return true;
}

void FolderOwner::claim() {
  if (!try_hold()) {
    refuse("{} is in use by another job; wait for it, or choose another --output_dir",
           path_.string());
  }
  if (!lock_) {
    notice("{} has no file locks, so a job that is started there later ends this one",
           path_.string());
  }
  remove_leftovers(path_);
  keep_outgoing_run(path_);
}

bool FolderOwner::is_held() const try {
  if (lock_) return identity_of(path_ / lock_file) == identity_;
  return !token_.empty() && read_file(path_ / lock_file, token_.size()) == token_;
} catch (const std::runtime_error&) {
  return false;
}

void FolderOwner::renew() {
  if (is_held()) return;
  const auto is_free = [&] {
    const auto found = RunRecord::read(path_);
    if (!found) return !holds_weights(path_);
    return record_ && found->launch_id == record_->launch_id && found->command == record_->command;
  };
  // A token that is not ours is a later job's. The second look is under the lock.
  const bool is_taken = !token_.empty() && fs::exists(path_ / lock_file);
  if (is_taken || !is_free() || !try_lock() || !is_free()) {
    lock_.reset();
    token_.clear();
    refuse(
        "{} now belongs to another job, so this one saves nothing more there; give each job an "
        "--output_dir of its own",
        path_.string());
  }
  if (fs::exists(path_ / record_file)) return;
  notice("{} was removed or moved during the run, and is made again", path_.string());
  if (!record_) return;
  record_->final_model.reset();
  write_record(*record_);
}

RunRecord FolderOwner::begin_run(RunRecord record) {
  note_earlier_command(path_, record);
  restore_replaced_run(path_);
  if (holds_weights(path_)) {
    set_run_aside(path_);
    notice("{} holds an earlier run, which stays until this one has saved", path_.string());
  } else {
    remove_logs(path_);
  }
  return write_record(std::move(record));
}

RunRecord FolderOwner::continue_run(RunRecord record, int64_t step, bool goes_back) {
  note_earlier_command(path_, record);
  if (!is_being_replaced(path_)) {
    const std::optional<FinalModel> model = find_final_model(path_);
    const bool leaves_model = goes_back && model && model->run_step > step;
    if (!leaves_model) record.final_model = model;
    if (const auto folder = supersede_after(path_, step, leaves_model)) {
      notice("what came after step {} was moved to {}", step, folder->string());
    }
  }
  record = write_record(std::move(record));
  fs::remove(path_ / summary_file);
  return record;
}

RunRecord FolderOwner::write_record(RunRecord record) {
  write_file_atomically(path_ / record_file, record.serialize());
  record_ = record;
  return record;
}

void settle_if_idle(const fs::path& folder) {
  if (!is_unsettled(folder)) return;
  std::optional<FileLock> lock;
  try {
    if (fs::exists(folder / lock_file)) {
      lock = FileLock::try_acquire(folder / lock_file);
      if (!lock) return;
    }
  } catch (const std::system_error& error) {
    if (!lacks_locks(error)) throw;
    // An owner cannot be seen, but it would have been done by now.
    std::this_thread::sleep_for(patience);
  }
  settle(folder);
}

}  // namespace xlaunch
