#include "runtime/python/paged_tensor.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/worker/local_disk.h"

namespace xlaunch {

namespace {

constexpr int64_t smallest_paged_bytes = 256 << 10;

// Hands the pages of the files back to the kernel's cache, from which any use brings them again.
class Pager {
 public:
  void add(void* pages, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    mappings_[pages] = bytes;
    if (std::exchange(is_running_, true)) return;
    std::thread([this] {
      while (page_out()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }).detach();
  }

  void remove(void* pages) {
    const std::scoped_lock lock(mutex_);
    ::munmap(pages, mappings_.extract(pages).mapped());
  }

 private:
  bool page_out() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [pages, bytes] : mappings_) ::madvise(pages, bytes, MADV_DONTNEED);
    is_running_ = !mappings_.empty();
    return is_running_;
  }

  std::mutex mutex_;
  std::map<void*, size_t> mappings_;
  bool is_running_ = false;
};

// Never destroyed, because its thread and its tensors may outlive the program's end.
Pager& pager() {
  static auto* const instance = new Pager();
  return *instance;
}

// Null, with errno set, if it cannot be had. The room is taken now, or a full disk would be a
// SIGBUS.
void* map_nameless_file(const std::string& folder, int64_t bytes) {
  const Descriptor file = make_nameless_file(folder, O_CLOEXEC);
  if (!file) return nullptr;
  errno = ::posix_fallocate(file.get(), 0, bytes);
  if (errno != 0) return nullptr;
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

}  // namespace

at::Tensor paged_tensor(at::IntArrayRef sizes, at::ScalarType type) {
  const int64_t bytes =
      c10::multiply_integers(sizes) * static_cast<int64_t>(c10::elementSize(type));
  if (bytes < smallest_paged_bytes) return at::empty(sizes, type);
  const std::string folder = get_variable("TMPDIR").value_or("/tmp");
  if (void* pages = map_nameless_file(folder, bytes)) {
    pager().add(pages, bytes);
    return at::from_blob(pages, sizes, [](void* unused) { pager().remove(unused); }, type);
  }
  static std::once_flag told;
  std::call_once(told, [&, cause = errno] {
    notice("whole tensors are kept in memory, since {} cannot take them ({}); set TMPDIR", folder,
           std::strerror(cause));
  });
  return at::empty(sizes, type);
}

}  // namespace xlaunch
