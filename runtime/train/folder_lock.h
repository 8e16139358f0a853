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

  // A random name that all ranks share.
  const std::string& token() const { return token_; }

 private:
  std::optional<FileLock> lock_;
  std::string token_;
};

}  // namespace xlaunch
