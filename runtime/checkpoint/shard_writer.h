#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/file.h"
#include "runtime/engine/host_link.h"
#include "runtime/formats/manifest.h"

namespace xlaunch {

// A large file that is written once from start to end. It bypasses the page cache where the file
// system allows, because filling the cache costs training CPU time and memory, and leaves all the
// waiting to a final sync that looks like a hang.
class BulkFile {
 public:
  explicit BulkFile(const fs::path& path);

  void append(std::string_view bytes);
  // Returns when the file is durable.
  void finish();

 private:
  void flush();
  void set_direct(bool is_direct);

  File file_;
  std::unique_ptr<char, decltype(&std::free)> block_;
  size_t filled_ = 0;
  int64_t offset_ = 0;
  bool is_direct_ = false;
};

// A slice of the training state, in the memory that training uses.
struct LiveSlice {
  std::string kind;
  Slice slice;
  at::Tensor values;
};

// The file that holds one rank's slices, but for its checksum. Their bytes follow `header`.
struct ShardOutline {
  ShardOutline(int64_t rank, int64_t ranks, const std::vector<LiveSlice>& slices);

  std::string header;
  ManifestFile file;
};

// Streams one rank's slices into a file, straight from training's memory. Nothing changes that
// memory before the next update, so a copy is needed only of what is still unwritten by then.
class ShardWriter {
 public:
  ShardWriter(int64_t rank, int64_t ranks, const std::vector<LiveSlice>& slices);

  // For the writing thread. State on a device is copied out now, beside the next update's work, if
  // it is at most `room_bytes`: the disk is slower, and that update would wait for the rest.
  void leave_device(int64_t room_bytes);
  // For the writing thread. Returns when the file is durable.
  ManifestFile write(const std::filesystem::path& folder);

  // For the training thread, which calls it until it returns true: whether the writer has stopped
  // reading training's memory. Unwritten state on the host is copied if it fits in `room_bytes`.
  bool try_detach(int64_t room_bytes);
  // Rises for as long as the save makes progress.
  int64_t moved_bytes() const { return moved_bytes_; }

 private:
  // The next piece to write, or an undefined tensor at the end. Calling it releases the last piece.
  at::Tensor next_piece();
  at::Tensor fetch(const at::Tensor& piece);

  int64_t rank_;
  int64_t ranks_;
  std::vector<LiveSlice> slices_;
  std::atomic<int64_t> moved_bytes_ = 0;

  // For state on a device, which the writing thread alone copies, and never under the mutex.
  std::optional<HostLink> link_;
  // Reached when the update that is to be saved is complete.
  std::optional<c10::Event> updated_;

  std::mutex mutex_;
  std::deque<at::Tensor> unwritten_;
  bool holds_live_piece_ = false;
  bool is_detached_ = false;
};

}  // namespace xlaunch
