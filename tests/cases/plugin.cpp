// A back end of a user's own for `xlaunch train`. It tells of each group that it serves.

#include "xlaunch/plugin.h"

#include <cstdio>

#include "tests/runtime/comm/store_backend.h"

void xlaunch_configure(xlaunch::AgentOptions& options) {
  options.backend = [](const auto& store, int rank, int size, auto) {
    std::fprintf(stderr, "the plug-in serves a group of %d\n", size);
    return c10::make_intrusive<xlaunch::StoreBackend>(store, rank, size);
  };
}
