#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {

// $XLAUNCH_CACHE_DIR, else xlaunch's folder in the user's cache; if another user's entries lie
// there, a folder in it for this user. Absolute. The first call closes the entries that are there
// to other users, and removes the drafts of killed jobs.
std::filesystem::path cache_folder();

// The cache's folder and those in it that hold entries.
std::vector<std::filesystem::path> cache_folders();

// An entry of that cache, a file or a folder, whose name says all that it depends on.
struct CacheEntry {
  using Path = std::filesystem::path;

  Path path;
  // Writes the entry at a path where nothing lies yet.
  std::function<void(const Path&)> make;
  // Refuses a damaged entry, which is then made again.
  std::function<void(const Path&)> check;

  // Of several processes, one makes the entry while the others wait. It appears only when whole,
  // and only this user can read it.
  const Path& ensure() const;
};

// A private folder in the cache for as long as this object lives. If its process is killed, the
// next job removes it.
class CacheScratch {
 public:
  CacheScratch();
  CacheScratch(const CacheScratch&) = delete;
  CacheScratch& operator=(const CacheScratch&) = delete;
  ~CacheScratch();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path entry_;
  std::filesystem::path path_;
  FileLock lock_;
};

}  // namespace xlaunch
