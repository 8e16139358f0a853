#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <deque>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/manifest.h"

namespace xlaunch {

// A slice of the training state, in the memory that training uses.
struct LiveSlice {
  std::string kind;
  Slice slice;
  at::Tensor values;
};

// Streams one rank's slices into a file, straight from training's memory. Nothing changes that
// memory before the next update, so a copy is needed only of what is still unwritten by then.
class ShardWriter {
 public:
  explicit ShardWriter(const std::vector<LiveSlice>& slices);

  // For the writing thread. State on a device is copied out now, beside the next update's work, if
  // it is at most `room_bytes`: the disk is slower, and that update would wait for the rest.
  void leave_device(int64_t room_bytes);
  // For the writing thread. Returns when the file is durable.
  ManifestFile write(const std::filesystem::path& path);

  // For the training thread. Copies what is unwritten, if that is at most `room_bytes`; true if
  // training's memory is no longer needed. Call it until it is.
  bool try_detach(int64_t room_bytes);
  int64_t written_bytes() const { return written_bytes_; }

 private:
  // Undefined at the end. The piece before it is finished with.
  at::Tensor next_piece();

  std::vector<TypedTensor> entries_;
  std::vector<Slice> slices_;
  // The writing thread's, behind the work that was queued before this object was made.
  std::optional<c10::Stream> stream_;
  std::atomic<int64_t> written_bytes_ = 0;

  std::mutex mutex_;
  std::deque<at::Tensor> unwritten_;
  bool holds_live_piece_ = false;
  bool is_detached_ = false;
};

}  // namespace xlaunch
