#include "runtime/engine/host_link.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include "env/worker/span.h"
#include "runtime/comm/streams.h"

namespace xlaunch {

namespace {

void take_in(const at::Tensor& target, const at::Tensor& source, bool adds) {
  adds ? target.add_(source) : target.copy_(source);
}

}  // namespace

HostLink::HostLink(c10::Device device, int64_t buffer_bytes)
    : device_(device), buffer_bytes_(buffer_bytes), stream_(side_stream(device)) {}

c10::Event HostLink::mark() const {
  c10::Event event(device_.type());
  if (stream_) event.record(current_stream(device_));
  return event;
}

void HostLink::await(const c10::Event& mark) const {
  const Span span(Activity::offload);
  mark.block(current_stream(device_));
}

c10::Event HostLink::upload(const at::Tensor& target, const at::Tensor& source,
                            const c10::Event& ready, const std::function<void()>& then) {
  const Span span({.name = "upload", .activity = Activity::offload});
  const c10::OptionalStreamGuard guard(stream_);
  await(ready);
  if (stream_) {
    const int64_t length = buffer_bytes_ / source.element_size();
    for (int64_t at = 0; at < source.numel(); at += length) {
      const at::Tensor piece = source.slice(0, at, at + length);
      queue_copy(target.slice(0, at, at + length), take_buffer(piece).copy_(piece));
    }
  } else {
    target.copy_(source);
  }
  if (then) then();
  return mark();
}

void HostLink::download(const at::Tensor& target, const at::Tensor& source, bool adds,
                        const c10::Event& ready, const std::function<void()>& first) {
  const Span span({.name = "download", .activity = Activity::offload});
  const auto on_link = [&](const std::function<void()>& action) {
    const c10::OptionalStreamGuard guard(stream_);
    if (action) action();
  };
  on_link(first);
  on_link([&] { await(ready); });
  if (!stream_) return take_in(target, source, adds);

  const int64_t length = buffer_bytes_ / source.element_size();
  at::Tensor travelling;
  for (int64_t at = 0; at < source.numel() + length; at += length) {
    const at::Tensor arriving = std::exchange(travelling, {});
    const Buffer& earlier = buffers_.at(taken_);
    const at::Tensor piece = source.slice(0, at, at + length);
    if (piece.numel() > 0) {
      travelling = take_buffer(piece);
      on_link([&] { queue_copy(travelling, piece); });
    }
    if (!arriving.defined()) continue;
    if (earlier.idle) earlier.idle->synchronize();
    take_in(target.slice(0, at - length, at), arriving, adds);
  }
}

at::Tensor HostLink::take_buffer(const at::Tensor& piece) {
  taken_ = 1 - taken_;
  Buffer& buffer = buffers_.at(taken_);
  if (!buffer.bytes.defined()) {
    buffer.bytes =
        at::empty({buffer_bytes_}, at::TensorOptions(at::kByte).pinned_memory(!device_.is_cpu()));
  }
  if (buffer.idle) buffer.idle->synchronize();
  return buffer.bytes.view(piece.scalar_type()).narrow(0, 0, piece.numel());
}

void HostLink::queue_copy(const at::Tensor& target, const at::Tensor& source) {
  target.copy_(source, /*non_blocking=*/true);
  buffers_.at(taken_).idle = mark();
}

}  // namespace xlaunch
