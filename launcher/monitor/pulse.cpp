#include "launcher/monitor/pulse.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstddef>

#include "env/base/file.h"
#include "env/worker/heartbeat_file.h"

namespace xlaunch {

Pulse read_pulse(const fs::path& path) {
  // Read rather than mapped: a worker that truncated a mapped file would crash the launcher.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  HeartbeatRecord record{};
  // A program that was built with an earlier release of the library writes no `device_state`.
  constexpr ssize_t least_bytes = offsetof(HeartbeatRecord, device_state);
  if (::pread(file.get(), &record, sizeof record, 0) < least_bytes ||
      record.version != HeartbeatRecord::current_version) {
    return {.beats = static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 +
                     status.st_mtim.tv_nsec};
  }
  record.failure.back() = '\0';
  return {.beats = record.beats,
          .phase = static_cast<Phase>(record.phase),
          .step = record.step,
          .waiting = record.waits_for_peers(),
          .failure = record.failure.data(),
          .caused_by_peer = record.caused_by_peer != 0};
}

void create_heartbeat_file(const fs::path& path) {
  // systemd may empty /dev/shm when the user logs out.
  fs::create_directories(path.parent_path());
  const std::array<timespec, 2> epoch{};
  ::futimens(File::create(path, O_TRUNC).fd(), epoch.data());
}

}  // namespace xlaunch
