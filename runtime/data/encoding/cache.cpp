#include "runtime/data/encoding/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/machine/machine.h"
#include "env/machine/user_cache.h"
#include "runtime/formats/digest.h"

namespace xlaunch {
namespace {

using namespace std::chrono_literals;

// The folders of the cache that hold entries. The cache's own may be one that others use too.
constexpr std::array sections{"examples", "models", "quickstart", "scores"};
constexpr fs::perms others = fs::perms::group_all | fs::perms::others_all;
// Another node's lock may not reach this one, so only age shows that its draft is abandoned.
constexpr auto age_of_abandoned_draft = 1h;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  return entries;
}

bool is_open_to_others(const fs::path& path) {
  std::error_code absent;
  const fs::file_status status = fs::status(path, absent);
  return !absent && (status.permissions() & others) != fs::perms::none;
}

// Closes a folder with all that it holds, but follows no link.
void close_to_others(const fs::path& path) {
  std::error_code ignored;
  fs::permissions(path, others, fs::perm_options::remove, ignored);
  for (const fs::path& entry : entries_of(path)) {
    if (!fs::is_symlink(entry, ignored)) close_to_others(entry);
  }
}

// The cache may have been put beside a folder of the user's own that is named like a section, so
// only what is named like an entry is touched.
void close_section(const fs::path& folder) {
  if (!is_open_to_others(folder)) return;
  std::error_code ignored;
  fs::permissions(folder, others, fs::perm_options::remove, ignored);
  for (const fs::path& entry : entries_of(folder)) {
    constexpr size_t key_digits = 32;
    const std::string name = entry.filename();
    const bool is_entry =
        std::min(name.find_first_not_of("0123456789abcdef"), name.size()) == key_digits;
    if (is_entry && !fs::is_symlink(entry, ignored)) close_to_others(entry);
  }
}

bool is_another_users(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && status.st_uid != ::geteuid();
}

void make_private_folder(const fs::path& folder) {
  const char* remedy = "set XLAUNCH_CACHE_DIR to a folder that you can write";
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) refuse("{}: {}; {}", folder.string(), error.message(), remedy);
  if ((::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      ::access(folder.c_str(), W_OK) != 0) {
    refuse("{}: {}; {}", folder.string(), std::strerror(errno), remedy);
  }
  close_section(folder);
  if (is_open_to_others(folder)) {
    refuse(
        "{}: cannot be closed to other users, who could then read your data; set "
        "XLAUNCH_CACHE_DIR to a folder of your own on a file system that keeps permissions",
        folder.string());
  }
}

// Some cluster file systems lock within a node only, so each node has drafts of its own.
std::string draft_suffix() {
  return fmt::format(".{}.draft", host_name());
}

bool is_old(const fs::path& path) {
  std::error_code error;
  const auto age = fs::file_time_type::clock::now() - fs::last_write_time(path, error);
  if (error) return false;
  return age > age_of_abandoned_draft &&
         std::ranges::all_of(entries_of(path), [&](const fs::path& entry) {
           return fs::is_symlink(entry, error) || is_old(entry);
         });
}

// A job that is killed leaves its draft behind.
void remove_abandoned_drafts(const fs::path& folder) {
  if (::access(folder.c_str(), W_OK) != 0) return;
  const std::string suffix = draft_suffix();
  std::error_code ignored;
  for (const fs::path& path : entries_of(folder)) {
    const std::string name = path.filename();
    // A draft that is written atomically is first named .DRAFT.NUMBER.tmp.
    if (!name.ends_with(".draft") && name.find(".draft.") == std::string::npos) continue;
    if (const size_t end = name.rfind(suffix); end != std::string::npos) {
      const size_t start = name.starts_with('.') ? 1 : 0;
      const auto lock = FileLock::try_acquire(folder / (name.substr(start, end - start) + ".lock"));
      if (lock) fs::remove_all(path, ignored);
    } else if (is_old(path)) {
      fs::remove_all(path, ignored);
    }
  }
}

fs::path named_folder() {
  if (const auto folder = named_cache_folder()) return *folder;
  refuse("HOME is not set; set XLAUNCH_CACHE_DIR to a folder for tokenized data");
}

fs::path open_cache() {
  const fs::path folder = named_folder();
  const auto is_taken = [&](const char* section) { return is_another_users(folder / section); };
  const bool is_shared = std::ranges::any_of(sections, is_taken);
  fs::path own = is_shared ? folder / fmt::format("user-{}", ::geteuid()) : folder;
  for (const fs::path& root : {folder, own}) {
    for (const char* section : sections) {
      if (is_another_users(root / section)) continue;
      // The first release made entries that other users can read.
      close_section(root / section);
      remove_abandoned_drafts(root / section);
    }
    if (!is_shared) break;
  }
  return own;
}

bool is_usable(const CacheEntry& entry) {
  if (!is_there(entry.path)) return false;
  try {
    entry.check(entry.path);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

FileLock lock_entry(const fs::path& entry) {
  const fs::path name = entry.string() + ".lock";
  auto lock = FileLock::try_acquire(name);
  close_to_others(name);
  if (lock) return std::move(*lock);
  notice("waiting for another job that prepares the same input");
  return FileLock::acquire(name);
}

fs::path new_scratch_entry() {
  const fs::path folder = cache_folder() / "examples";
  make_private_folder(folder);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return folder / Digest().add(host_name()).add(::getpid()).add(now.count()).hex();
}

}  // namespace

CacheScratch::CacheScratch()
    : entry_(new_scratch_entry()),
      path_(entry_.string() + draft_suffix()),
      lock_(lock_entry(entry_)) {
  fs::create_directory(path_);
}

CacheScratch::~CacheScratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  fs::remove(entry_.string() + ".lock", ignored);
}

fs::path cache_folder() {
  static const fs::path folder = open_cache();
  return folder;
}

std::vector<fs::path> cache_folders() {
  std::vector<fs::path> folders{named_folder(), cache_folder()};
  for (const char* section : sections) folders.push_back(cache_folder() / section);
  return folders;
}

const fs::path& CacheEntry::ensure() const {
  if (is_usable(*this)) return path;
  make_private_folder(path.parent_path());
  const FileLock lock = lock_entry(path);
  if (is_usable(*this)) return path;

  const fs::path draft = path.string() + draft_suffix();
  std::error_code ignored;
  fs::remove_all(draft);
  try {
    make(draft);
    close_to_others(draft);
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
