#include "runtime/telemetry/run_files.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

namespace xlaunch {

bool has_opening(const fs::path& path, std::string_view opening) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return false;
  const File file = File::open(path);
  std::string beginning(std::min(file.size(), std::ssize(opening)), '\0');
  file.read_at(0, beginning.data(), beginning.size());
  return beginning == opening;
}

void append_record(const File& file, std::string_view record) {
  const int64_t size = file.size();
  try {
    file.write(record);
  } catch (const std::runtime_error&) {
    std::ignore = ::ftruncate(file.fd(), size);
    throw;
  }
}

}  // namespace xlaunch
