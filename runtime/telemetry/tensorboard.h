#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {

using Scalars = std::vector<std::pair<std::string, double>>;

// One of TensorBoard's event files.
class EventFile {
 public:
  // TensorBoard is told to forget what the folder's earlier files hold from `first_step` on.
  EventFile(const fs::path& folder, int64_t first_step);

  void write(int64_t step, const Scalars& scalars) const;

 private:
  File file_;
};

// Those that an EventFile wrote, oldest first.
std::vector<fs::path> event_files_in(const fs::path& folder);

}  // namespace xlaunch
