#include "runtime/data/cache.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "env/error.h"
#include "env/file.h"
#include "env/text.h"

namespace xlaunch {
namespace {

bool is_usable(const CacheEntry& entry) {
  std::error_code ignored;
  if (!fs::exists(entry.path, ignored)) return false;
  try {
    entry.check(entry.path);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

void require_writable(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && ::access(folder.c_str(), W_OK) == 0) return;
  refuse("{}: {}; set XLAUNCH_CACHE_DIR to a folder that you can write", folder.string(),
         error ? error.message() : std::strerror(errno));
}

FileLock lock_entry(const fs::path& entry) {
  const fs::path name = entry.string() + ".lock";
  if (auto lock = FileLock::try_acquire(name)) return std::move(*lock);
  notice("waiting for another job that prepares the same input");
  return FileLock::acquire(name);
}

}  // namespace

fs::path cache_folder() {
  if (const auto named = get_variable("XLAUNCH_CACHE_DIR")) return fs::absolute(*named);
  if (const auto base = get_variable("XDG_CACHE_HOME")) return fs::absolute(*base) / "xlaunch";
  if (const auto home = get_variable("HOME")) return fs::absolute(*home) / ".cache/xlaunch";
  refuse("HOME is not set; set XLAUNCH_CACHE_DIR to a folder for tokenized data");
}

const fs::path& CacheEntry::ensure() const {
  if (is_usable(*this)) return path;
  require_writable(path.parent_path());
  const FileLock lock = lock_entry(path);
  if (is_usable(*this)) return path;

  // Some cluster file systems lock within a node only, so each node has a draft of its own.
  std::string host(256, '\0');
  ::gethostname(host.data(), host.size() - 1);
  const fs::path draft = fmt::format("{}.{}.draft", path.string(), host.data());
  std::error_code ignored;
  fs::remove_all(draft);
  try {
    make(draft);
    if (!is_usable(*this)) {
      fs::remove_all(path);
      fs::rename(draft, path);
    }
  } catch (...) {
    fs::remove_all(draft, ignored);
    throw;
  }
  fs::remove_all(draft, ignored);
  return path;
}

}  // namespace xlaunch
