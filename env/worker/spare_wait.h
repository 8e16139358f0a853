#pragma once

namespace xlaunch {

// Set for a worker that is started ahead of need. Its value only takes up room.
inline constexpr const char* spare_worker_variable = "XLAUNCH_SPARE_WORKER";

// In a spare: waits until the launcher sends a worker's variables and streams, and takes them on.
// Ends the process if the launcher has no more use for it. Call it before any thread is started.
void wait_if_spare();

}  // namespace xlaunch
