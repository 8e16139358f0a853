#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "env/base/file.h"
#include "runtime/folder/record.h"

namespace xlaunch {

// The one process that may change a run's folder, for as long as it lives. Whoever writes there by
// path asks is_held() first, because the folder may have been removed and taken by another job.
class FolderOwner {
 public:
  // Holds nothing yet.
  explicit FolderOwner(fs::path path) : path_(std::move(path)) {}

  const fs::path& path() const { return path_; }

  // Creates the folder, refuses one that another job is using, and clears up after a killed one.
  void claim();
  // The same, but leaves what the killed job had begun, for one who completes its work. False
  // if the folder is in use.
  bool try_hold();
  bool is_held() const;
  // Takes a folder that was lost again, if no other run has been there since. Refuses otherwise.
  void renew();

  // Each of these makes the folder `record`'s, and returns the record as it was written.

  // A new run. An earlier one stays until this one has saved.
  RunRecord begin_run(RunRecord record);
  // The run that has the folder goes on after `step`, where 0 stands for no checkpoint of its own.
  // `goes_back` says that the user gives up what came after that step.
  RunRecord continue_run(RunRecord record, int64_t step, bool goes_back);
  RunRecord write_record(RunRecord record);

 private:
  bool try_lock();

  fs::path path_;
  std::optional<FileLock> lock_;
  // Of the lock's file. Since it is kept open, no other file can get these numbers.
  std::pair<dev_t, ino_t> identity_;
  // What the lock's file holds where there are no file locks.
  std::string token_;
  std::optional<RunRecord> record_;
};

// For those who only read a folder: completes what a killed process left ready, unless the folder
// has an owner now.
void settle_if_idle(const fs::path& folder);

}  // namespace xlaunch
