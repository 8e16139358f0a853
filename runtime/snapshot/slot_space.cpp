#include "runtime/snapshot/slot_space.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/machine.h"
#include "runtime/snapshot/checked_copy.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

constexpr int64_t huge_page_bytes = 2 << 20;
constexpr int64_t window_bytes = 4 * huge_page_bytes;
constexpr int64_t allocation_bytes = 8 * huge_page_bytes;
constexpr int64_t least_free_bytes = 256 << 20;

// Older headers lack these. An older kernel refuses them, and the copy is then only slower.
constexpr int populate_read = 22;
constexpr int collapse = 25;

}  // namespace

SlotSpace::SlotSpace(const SnapshotSlot& slot, int64_t bytes, int ranks)
    : slot_(slot), bytes_(bytes) {
  const File& file = slot.file();
  // A slot that an earlier attempt has filled has no holes.
  const bool is_allocated = file.size() >= bytes && slot.held_bytes() >= file.size();
  if (file.size() < bytes && ::ftruncate(file.fd(), bytes) != 0) {
    fail_with_errno("cannot make room for a snapshot");
  }
  if (slot.medium() == Medium::memory) map();
  try {
    for (int64_t at = 0; !is_allocated && at < bytes; at += allocation_bytes) {
      allocate(at, std::min(at + allocation_bytes, bytes), ranks);
    }
  } catch (const std::runtime_error&) {
    ::munmap(reserved_.data(), reserved_.size());
    throw;
  }
}

SlotSpace::~SlotSpace() {
  if (!reserved_.empty()) ::munmap(reserved_.data(), reserved_.size());
}

void SlotSpace::map() {
  const auto size = static_cast<size_t>(bytes_ + 2 * huge_page_bytes);
  void* range = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) fail_with_errno("cannot map a snapshot");
  reserved_ = {static_cast<std::byte*>(range), size};
  mapped_ = reserved_.data() + -reinterpret_cast<uintptr_t>(range) % huge_page_bytes;
  if (::mmap(mapped_, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, slot_.file().fd(),
             0) == MAP_FAILED) {
    fail_with_errno("cannot map a snapshot");
  }
  ::madvise(mapped_, bytes_, MADV_DONTDUMP);
}

void SlotSpace::allocate(int64_t begin, int64_t end, int ranks) {
  const int fd = slot_.file().fd();
  if (mapped_ != nullptr) {
    // Beyond a control group's limit the kernel would kill a worker rather than refuse.
    const int64_t available = available_memory_bytes();
    if (available < least_free_bytes + ranks * allocation_bytes) {
      fail("only {} of the host's memory is free", format_bytes(available));
    }
    // Huge pages make a copy a third quicker. The kernel makes one only where a page exists.
    for (int64_t at = begin; has_huge_pages_ && at + huge_page_bytes <= end;
         at += huge_page_bytes) {
      has_huge_pages_ =
          ::fallocate(fd, 0, at, 1) == 0 && ::madvise(mapped_ + at, huge_page_bytes, collapse) == 0;
    }
    ::madvise(mapped_ + begin, end - begin, MADV_DONTNEED);
  }
  errno = ::posix_fallocate(fd, begin, end - begin);
  if (errno != 0) fail_with_errno("cannot make room for a snapshot");
}

bool SlotSpace::put(int64_t offset, std::span<const std::byte> values, size_t width) {
  if (mapped_ == nullptr) {
    slot_.file().write_at(offset, values.data(), values.size());
    return are_finite(values, width);
  }
  std::byte* target = mapped_ + offset;
  if (target < window_.data() || target + values.size() > window_.data() + window_.size()) {
    rest();
    const int64_t begin = offset / huge_page_bytes * huge_page_bytes;
    const int64_t end =
        round_up(std::max(begin + window_bytes, offset + std::ssize(values)), huge_page_bytes);
    window_ = {mapped_ + begin, static_cast<size_t>(std::min(end, bytes_) - begin)};
    ::madvise(window_.data(), window_.size(), populate_read);
  }
  return copy_if_finite(target, values, width);
}

void SlotSpace::rest() {
  if (!window_.empty()) ::madvise(window_.data(), window_.size(), MADV_DONTNEED);
  window_ = {};
}

}  // namespace xlaunch
