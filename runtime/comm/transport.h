#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <stdexcept>

namespace xlaunch {

// A collective broke because another rank died or stalled; that rank is the cause, not this one.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Reduction { sum, max };

// `count` ranks of a group, `stride` apart.
struct Peers {
  int64_t first = 0;
  int64_t stride = 1;
  int64_t count = 0;
};

// Moves bytes between the ranks of one group. Buffers are flat and worked on in place: a rank's
// part is its equal share of the buffer, in rank order.
class Transport {
 public:
  // Blocks until the collective is done, or throws PeerError. Empty if it is done already.
  using Completion = std::function<void()>;

  virtual ~Transport() = default;

  virtual Completion all_reduce(const at::Tensor& buffer, Reduction reduction) = 0;
  virtual Completion all_gather(const at::Tensor& buffer) = 0;
  // Leaves the sum in this rank's part, and anything in the others.
  virtual Completion reduce_scatter(const at::Tensor& buffer) = 0;
  // Sends part i of `sent` to the i-th of `peers`, this rank among them, and fills part i of
  // `arrived` from that peer. Only groups with slow links are asked for it.
  virtual Completion all_to_all(const at::Tensor& /*arrived*/, const at::Tensor& /*sent*/,
                                const Peers& /*peers*/) {
    throw std::logic_error("this transport has no all-to-all");
  }
};

}  // namespace xlaunch
