#include "runtime/snapshot/slice_copier.h"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "runtime/comm/streams.h"

namespace xlaunch {
namespace {

constexpr int64_t host_piece_bytes = 2 << 20;
constexpr int64_t device_piece_bytes = 16 << 20;
constexpr int64_t pinned_buffer_bytes = 4 << 20;

}  // namespace

void SliceCopier::follow_update(const std::vector<LiveSlice>& slices) {
  if (slices.empty()) return;
  const c10::Device device = slices.front().values.device();
  if (!link_ && side_stream(device)) link_.emplace(device, pinned_buffer_bytes);
  if (link_) updated_ = link_->mark();
}

bool SliceCopier::copy(const std::vector<LiveSlice>& slices, SlotSpace& space, int64_t offset,
                       const std::function<void()>& on_progress) {
  const auto put = [&](const at::Tensor& values) {
    std::span bytes(static_cast<const std::byte*>(values.const_data_ptr()), values.nbytes());
    while (!bytes.empty()) {
      const auto piece = bytes.first(std::min<size_t>(bytes.size(), host_piece_bytes));
      if (!space.put(offset, piece, values.element_size())) return false;
      offset += std::ssize(piece);
      bytes = bytes.subspan(piece.size());
      on_progress();
    }
    return true;
  };
  if (!link_) return std::ranges::all_of(slices, put, &LiveSlice::values);

  // This thread would otherwise pin its buffers in a context on the machine's first GPU.
  const c10::DeviceGuard guard(link_->device());
  const at::Tensor landing = at::empty({device_piece_bytes}, at::kByte);
  const auto fetch_and_put = [&](const at::Tensor& piece) {
    const at::Tensor fetched = landing.view(piece.scalar_type()).narrow(0, 0, piece.numel());
    link_->download(fetched, piece, /*adds=*/false, *updated_);
    return put(fetched);
  };
  return std::ranges::all_of(slices, [&](const LiveSlice& slice) {
    const at::Tensor& values = slice.values;
    return std::ranges::all_of(values.split(device_piece_bytes / values.element_size()),
                               fetch_and_put);
  });
}

}  // namespace xlaunch
