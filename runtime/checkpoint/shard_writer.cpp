#include "runtime/checkpoint/shard_writer.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "runtime/checkpoint/bulk_file.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/checksum.h"
#include "runtime/parallel/streams.h"

namespace xlaunch {

namespace {

// Small enough to be in the cache still when it is hashed.
constexpr int64_t piece_elements = 1 << 18;

}  // namespace

ShardWriter::ShardWriter(const std::vector<LiveSlice>& slices) {
  for (const auto& [kind, slice, values] : slices) {
    entries_.push_back({{kind + "/" + slice.name, {slice.count}},
                        values.scalar_type() == at::kFloat ? DType::fp32 : DType::bf16});
    if (kind == weights_kind) slices_.push_back(slice);
    for (const at::Tensor& piece : values.split(piece_elements)) unwritten_.push_back(piece);
  }
  if (!slices.empty()) stream_ = side_stream(slices.front().values.device());
  if (!stream_) return;
  c10::Event updated(stream_->device_type());
  updated.record(current_stream(stream_->device()));
  updated.block(*stream_);
}

void ShardWriter::leave_device(int64_t room_bytes) {
  const c10::OptionalStreamGuard guard(stream_);
  if (stream_) try_detach(room_bytes);
}

ManifestFile ShardWriter::write(const fs::path& path) {
  const c10::OptionalStreamGuard guard(stream_);
  BulkFile file(path);
  Checksum checksum;
  const auto append = [&](std::string_view bytes) {
    file.append(bytes);
    checksum.add(bytes);
    written_bytes_ += std::ssize(bytes);
  };
  append(make_safetensors_header(entries_));
  for (at::Tensor piece = next_piece(); piece.defined(); piece = next_piece()) {
    piece = piece.cpu();
    append({static_cast<const char*>(piece.const_data_ptr()), piece.nbytes()});
  }
  file.finish();
  return {path.filename(), written_bytes_, checksum.hex(), slices_};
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
  if (!is_detached_) {
    int64_t bytes = 0;
    for (const at::Tensor& piece : unwritten_) bytes += static_cast<int64_t>(piece.nbytes());
    if (bytes > room_bytes) return false;
    for (at::Tensor& piece : unwritten_) {
      piece = piece.to(piece.options().device(at::kCPU), false, /*copy=*/true);
    }
    is_detached_ = true;
  }
  return !holds_live_piece_;
}

}  // namespace xlaunch
