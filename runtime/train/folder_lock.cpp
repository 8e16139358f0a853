#include "runtime/train/folder_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <random>
#include <thread>

#include "env/base/error.h"
#include "env/machine/machine.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

// Long enough for a network file system to catch up.
constexpr auto patience = 3s;

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, Group& world) : world_(world), owner_(folder) {
  std::string token;
  // A new name each time, because a network file system remembers that a name was missing.
  const auto probe = [&] { return folder / fmt::format(".checkpoint-probe-{}.partial", token); };
  token = change([&](FolderOwner& owner) {
    owner.claim();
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

void FolderLock::renew() {
  change([](FolderOwner& owner) {
    owner.renew();
    return "";
  });
}

std::string FolderLock::change(const std::function<std::string(FolderOwner&)>& action) {
  return world_.from_first([&] {
    try {
      return action(owner_);
    } catch (const std::runtime_error& error) {
      throw Refusal(error.what());
    }
  });
}

}  // namespace xlaunch
