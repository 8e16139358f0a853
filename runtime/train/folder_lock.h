#pragma once

#include <filesystem>

#include "runtime/comm/group.h"
#include "runtime/folder/owner.h"

namespace xlaunch {

// A job's claim on its output folder, as all of its ranks see it. Rank 0 is the folder's owner.
class FolderLock {
 public:
  // Collective. Creates the folder. Refuses one that another job is using, or that some rank does
  // not see. Clears up after a killed job.
  FolderLock(const std::filesystem::path& folder, Group& world);

  // Collective, and never during a save. Refuses to go on in a folder that another job has taken.
  void renew();
  // Collective. Rank 0 makes the change. A restart would fail alike, so a failure is a refusal.
  std::string change(const std::function<std::string(FolderOwner&)>& action);

  // On other ranks it holds nothing.
  const FolderOwner& owner() const { return owner_; }

 private:
  Group& world_;
  FolderOwner owner_;
};

}  // namespace xlaunch
