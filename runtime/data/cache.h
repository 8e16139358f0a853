#pragma once

#include <filesystem>
#include <functional>

namespace xlaunch {

// $XLAUNCH_CACHE_DIR, else xlaunch's folder in the user's cache. Absolute.
std::filesystem::path cache_folder();

// An entry of that cache, a file or a folder, whose name says all that it depends on.
struct CacheEntry {
  using Path = std::filesystem::path;

  Path path;
  // Writes the entry at a path where nothing lies yet.
  std::function<void(const Path&)> make;
  // Refuses a damaged entry, which is then made again.
  std::function<void(const Path&)> check;

  // Of several processes, one makes the entry while the others wait. It appears only when whole.
  const Path& ensure() const;
};

}  // namespace xlaunch
