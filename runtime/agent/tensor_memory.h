#pragma once

namespace xlaunch {

// From now on, this process's large CPU tensors come from an Arena.
void keep_tensors_in_arena();

}  // namespace xlaunch
