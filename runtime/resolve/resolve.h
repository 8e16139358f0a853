#pragma once

#include <cstdint>

#include "runtime/resolve/plan.h"

namespace xlaunch {

// Decides where a job starts, its batch, its steps, its precision and its layout. `xlaunch plan`,
// `xlaunch train` and the workers all call this, and nothing after it decides any of those again.
//
// Pure: it reads no file and no variable, and prints nothing. Refuses settings that cannot hold in
// this situation. A job that does not fit its memory is not refused: `chosen.fits` says so.
Plan resolve(Situation situation);

// Refuses sizes that the world cannot hold. Every strategy gives this mesh's data_ranks().
MeshShape check_mesh(const JobSpec& job, int64_t world_size);

}  // namespace xlaunch
