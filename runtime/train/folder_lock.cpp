#include "runtime/train/folder_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <random>
#include <system_error>
#include <thread>

#include "env/error.h"
#include "env/machine.h"
#include "runtime/checkpoint/retention.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

// Long enough for a killed job's workers to be gone, and for a network file system to catch up.
constexpr auto patience = 3s;

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

std::optional<FileLock> lock_folder(const fs::path& folder) {
  std::optional<FileLock> lock;
  try {
    if (eventually([&] { return (lock = FileLock::try_acquire(folder / ".lock")).has_value(); })) {
      return lock;
    }
  } catch (const std::system_error& error) {
    const int code = error.code().value();
    if (code != ENOLCK && code != ENOSYS && code != EOPNOTSUPP) {
      refuse("{}; choose another --output_dir", error.what());
    }
    notice("{} has no file locks, so take care that no other job writes there", folder.string());
    return std::nullopt;
  }
  refuse("{} is in use by another job; wait for it, or choose another --output_dir",
         folder.string());
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, Group& world) {
  std::string token;
  // A new name each time, because a network file system remembers that a name was missing.
  const auto probe = [&] { return folder / fmt::format(".checkpoint-probe-{}.partial", token); };
  token = world.from_first([&] {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) {
      refuse("cannot create {}: {}; choose another --output_dir", folder.string(), error.message());
    }
    lock_ = lock_folder(folder);
    remove_leftovers(folder);
    std::random_device random;
    token = fmt::format("{:08x}{:08x}", random(), random());
    File::create(probe(), O_EXCL);
    return token;
  });
  const auto hosts_without = world.exchange(
      eventually([&] { return ::access(probe().c_str(), F_OK) == 0; }) ? "" : host_name());
  if (world.rank() == 0) fs::remove(probe());
  for (size_t rank = 0; rank < hosts_without.size(); ++rank) {
    if (hosts_without[rank].empty()) continue;
    refuse(
        "rank {} on {} does not see the {} that rank 0 writes to; choose an --output_dir on "
        "storage that all nodes share",
        rank, hosts_without[rank], folder.string());
  }
}

}  // namespace xlaunch
