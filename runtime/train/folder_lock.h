#pragma once

#include <filesystem>
#include <optional>

#include "env/file.h"
#include "runtime/comm/group.h"

namespace xlaunch {

// A job's claim on its output folder, which ends when rank 0 does.
class FolderLock {
 public:
  // Collective. Creates the folder. Refuses one that another job is using, or that some rank does
  // not see. Removes what a killed job left half written.
  FolderLock(const std::filesystem::path& folder, Group& world);

 private:
  std::optional<FileLock> lock_;
};

}  // namespace xlaunch
