#pragma once

#include <cstdint>
#include <optional>

#include "env/base/file.h"

namespace xlaunch {

// The node's folder for temporary files, if it lies on a local disk.
std::optional<fs::path> find_local_disk();
// Its free bytes, or 0 if the node has none.
int64_t free_local_disk_bytes();

// A file that vanishes with its last descriptor. `flags` are mkostemp's. Empty, with errno set, if
// it cannot be made.
Descriptor make_nameless_file(const fs::path& folder, int flags);

}  // namespace xlaunch
