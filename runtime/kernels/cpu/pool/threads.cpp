#include "runtime/kernels/cpu/threads.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

namespace xlaunch::kernels::cpu {

int64_t thread_count() {
  return at::get_num_threads();
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  const int64_t workers = std::min(thread_count(), at::divup(count, grain));
  at::parallel_for(0, workers, 1, [&](int64_t, int64_t) {
    for (int64_t begin = next.fetch_add(grain); begin < count; begin = next.fetch_add(grain)) {
      body(begin, std::min(begin + grain, count));
    }
  });
}

}  // namespace xlaunch::kernels::cpu
