#pragma once

#include <cstdint>
#include <functional>

namespace xlaunch::kernels::cpu {

// The size of ATen's thread pool.
int64_t thread_count();

// Cuts 0..count into pieces of `grain`, and calls body(begin, end) for each on whichever of ATen's
// threads is free. The cuts never move, so a sum taken piece by piece repeats exactly.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace xlaunch::kernels::cpu
