#include "runtime/checkpoint/bulk_file.h"

#include <fcntl.h>

#include <new>
#include <system_error>

namespace xlaunch {

namespace {

constexpr size_t block_bytes = 4 << 20;
constexpr size_t alignment_bytes = 4096;

}  // namespace

BulkFile::BulkFile(const fs::path& path)
    : file_(File::create(path, O_TRUNC)),
      block_(static_cast<char*>(std::aligned_alloc(alignment_bytes, block_bytes)), std::free) {
  if (!block_) throw std::bad_alloc();
  set_direct(true);
}

void BulkFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t count = bytes.copy(block_.get() + filled_, block_bytes - filled_);
    bytes.remove_prefix(count);
    filled_ += count;
    if (filled_ == block_bytes) flush();
  }
}

void BulkFile::finish() {
  // Direct writes must be whole blocks.
  set_direct(false);
  flush();
  file_.sync();
}

void BulkFile::flush() {
  try {
    file_.write_at(offset_, block_.get(), filled_);
  } catch (const std::system_error& error) {
    // Some file systems take the flag and then refuse the write.
    if (!is_direct_ || error.code() != std::errc::invalid_argument) throw;
    set_direct(false);
    file_.write_at(offset_, block_.get(), filled_);
  }
  offset_ += static_cast<int64_t>(std::exchange(filled_, 0));
}

void BulkFile::set_direct(bool is_direct) {
  is_direct_ = ::fcntl(file_.fd(), F_SETFL, is_direct ? O_DIRECT : 0) == 0 && is_direct;
}

}  // namespace xlaunch
