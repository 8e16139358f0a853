#include "runtime/checkpoint/shard_writer.h"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <new>
#include <system_error>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/comm/streams.h"
#include "runtime/formats/digest.h"

namespace xlaunch {
namespace {

constexpr size_t block_bytes = 4 << 20;
constexpr size_t alignment_bytes = 4096;

// Small enough to be in the cache still when it is hashed.
constexpr int64_t host_piece_elements = 1 << 18;
// Many times the size of the pinned buffers, so that a copy from the device is nearly always in
// flight.
constexpr int64_t device_piece_elements = 1 << 25;
constexpr int64_t pinned_buffer_bytes = 8 << 20;

int64_t bytes_of(const std::deque<at::Tensor>& pieces) {
  int64_t bytes = 0;
  for (const at::Tensor& piece : pieces) bytes += static_cast<int64_t>(piece.nbytes());
  return bytes;
}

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

ShardOutline::ShardOutline(int64_t rank, int64_t ranks, const std::vector<LiveSlice>& slices)
    : file{.name = fmt::format("shard-{:05}-of-{:05}.safetensors", rank, ranks)} {
  std::vector<HeaderEntry> entries;
  for (const auto& [kind, slice, values] : slices) {
    const at::ScalarType type = values.scalar_type();
    entries.push_back({kind + "/" + slice.name,
                       type == at::kByte    ? "U8"
                       : type == at::kFloat ? "F32"
                                            : "BF16",
                       {values.numel()},
                       static_cast<int64_t>(values.nbytes())});
    file.bytes += entries.back().bytes;
    if (kind == weights_kind) file.slices.push_back(slice);
  }
  header = make_header_of_entries(entries);
  file.bytes += std::ssize(header);
}

ShardWriter::ShardWriter(int64_t rank, int64_t ranks, const std::vector<LiveSlice>& slices)
    : rank_(rank), ranks_(ranks), slices_(slices) {
  if (!slices.empty() && side_stream(slices.front().values.device())) {
    updated_ = link_.emplace(slices.front().values.device(), pinned_buffer_bytes).mark();
  }
  for (const auto& [kind, slice, values] : slices) {
    for (const at::Tensor& piece :
         values.split(link_ ? device_piece_elements : host_piece_elements)) {
      unwritten_.push_back(piece);
    }
  }
}

void ShardWriter::leave_device(int64_t room_bytes) {
  if (!link_ || bytes_of(unwritten_) > room_bytes) return;
  std::deque<at::Tensor> copies;
  for (const at::Tensor& piece : unwritten_) copies.push_back(fetch(piece));
  const std::scoped_lock lock(mutex_);
  unwritten_.swap(copies);
  is_detached_ = true;
}

at::Tensor ShardWriter::fetch(const at::Tensor& piece) {
  // This thread would otherwise pin its buffers in a context on the machine's first GPU.
  const c10::DeviceGuard guard(link_->device());
  at::Tensor copy = at::empty(piece.sizes(), piece.scalar_type());
  link_->download(copy, piece, /*adds=*/false, *updated_);
  moved_bytes_ += static_cast<int64_t>(copy.nbytes());
  return copy;
}

ManifestFile ShardWriter::write(const fs::path& folder) {
  ShardOutline outline(rank_, ranks_, slices_);
  BulkFile file(folder / outline.file.name);
  Digest digest;
  const auto append = [&](std::string_view bytes) {
    file.append(bytes);
    digest.append(bytes);
    moved_bytes_ += std::ssize(bytes);
  };
  append(outline.header);
  for (at::Tensor piece = next_piece(); piece.defined(); piece = next_piece()) {
    if (link_ && !is_detached_) piece = fetch(piece);
    for (const at::Tensor& part : piece.split(host_piece_elements)) {
      append({static_cast<const char*>(part.const_data_ptr()), part.nbytes()});
    }
  }
  file.finish();
  outline.file.checksum = digest.checksum();
  return outline.file;
}

at::Tensor ShardWriter::next_piece() {
  const std::scoped_lock lock(mutex_);
  holds_live_piece_ = !unwritten_.empty() && !is_detached_;
  if (unwritten_.empty()) return {};
  at::Tensor piece = std::move(unwritten_.front());
  unwritten_.pop_front();
  return piece;
}

bool ShardWriter::try_detach(int64_t room_bytes) {
  const std::scoped_lock lock(mutex_);
  if (!link_ && !is_detached_ && bytes_of(unwritten_) <= room_bytes) {
    for (at::Tensor& piece : unwritten_) piece = piece.clone();
    is_detached_ = true;
  }
  return (is_detached_ || unwritten_.empty()) && !holds_live_piece_;
}

}  // namespace xlaunch
