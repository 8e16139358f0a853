#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <array>
#include <functional>
#include <optional>

namespace xlaunch {

// Moves offloaded state between ordinary host memory and the device while the device computes. The
// copies have their own stream, and pass through two pinned buffers, so that the host fills or
// drains one while the other travels. On a device without streams they are plain copies.
//
// Tensors are flat, and the two of a copy have one type and length.
class HostLink {
 public:
  explicit HostLink(c10::Device device, int64_t buffer_bytes = default_buffer_bytes);

  static constexpr int64_t default_buffer_bytes = int64_t{64} << 20;

  c10::Device device() const { return device_; }
  bool has_streams() const { return stream_.has_value(); }

  // A point in the current stream's work. Making one is no wait.
  c10::Event mark() const;
  // Holds the current stream's later work until `mark` is reached.
  void await(const c10::Event& mark) const;

  // Fills `target` once `ready` is reached, and runs `then` with the link's stream current.
  // `source` is free on return. `target` may be read or freed only after awaiting the result.
  c10::Event upload(const at::Tensor& target, const at::Tensor& source, const c10::Event& ready,
                    const std::function<void()>& then = {});
  // Runs `first` with the link's stream current, and once `ready` is reached copies or adds
  // `source` to `target`. It is complete on return.
  void download(const at::Tensor& target, const at::Tensor& source, bool adds,
                const c10::Event& ready, const std::function<void()>& first = {});

 private:
  struct Buffer {
    at::Tensor bytes;
    // Reached when the device has finished with them.
    std::optional<c10::Event> idle;
  };

  // Waits until the next buffer is idle, and returns it as a tensor like `piece`.
  at::Tensor take_buffer(const at::Tensor& piece);
  // Queues a copy to or from the buffer taken last.
  void queue_copy(const at::Tensor& target, const at::Tensor& source);

  c10::Device device_;
  int64_t buffer_bytes_;
  std::optional<c10::Stream> stream_;
  std::array<Buffer, 2> buffers_;
  size_t taken_ = 0;
};

}  // namespace xlaunch
