#include "runtime/kernels/cpu/scratch.h"

#include <sys/mman.h>

#include <new>

namespace xlaunch::kernels::cpu {
namespace {

constexpr size_t page_bytes = 4 << 10;
constexpr size_t huge_page_bytes = 2 << 20;

}  // namespace

void Scratch::grow(size_t bytes) {
  // A block that fills much of the L2 cache spreads evenly over its sets only if it is physically
  // contiguous, so such blocks ask for huge pages.
  const size_t alignment = bytes > huge_page_bytes / 8 ? huge_page_bytes : page_bytes;
  const size_t capacity = (bytes + alignment - 1) / alignment * alignment;
  void* memory = std::aligned_alloc(alignment, capacity);
  if (memory == nullptr) throw std::bad_alloc();
  if (alignment == huge_page_bytes) madvise(memory, capacity, MADV_HUGEPAGE);
  memory_.reset(memory);
  bytes_ = capacity;
}

}  // namespace xlaunch::kernels::cpu
