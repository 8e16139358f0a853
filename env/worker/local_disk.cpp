#include "env/worker/local_disk.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "env/base/text.h"

namespace xlaunch {

// TMPDIR may be memory or lie across the network, so only file systems known to be local count.
std::optional<fs::path> find_local_disk() {
  constexpr int64_t zfs_magic = 0x2fc12fc1;
  constexpr std::array<int64_t, 6> local{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                         F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, zfs_magic};
  const auto chosen = get_variable("TMPDIR");
  for (const std::string& folder : {chosen.value_or("/tmp"), chosen.value_or("/var/tmp")}) {
    struct statfs system{};
    if (::access(folder.c_str(), W_OK) == 0 && ::statfs(folder.c_str(), &system) == 0 &&
        std::ranges::count(local, system.f_type) > 0) {
      return folder;
    }
  }
  return std::nullopt;
}

int64_t free_local_disk_bytes() {
  const auto folder = find_local_disk();
  if (!folder) return 0;
  std::error_code error;
  const fs::space_info space = fs::space(*folder, error);
  return error ? 0 : static_cast<int64_t>(space.available);
}

// The overlays of most containers have no O_TMPFILE.
Descriptor make_nameless_file(const fs::path& folder, int flags) {
  std::string name = folder / "xlaunch-XXXXXX";
  Descriptor file(::mkostemp(name.data(), flags));
  if (file) ::unlink(name.c_str());
  return file;
}

}  // namespace xlaunch
