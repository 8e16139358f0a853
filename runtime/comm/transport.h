#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <stdexcept>
#include <vector>

namespace xlaunch {

// A collective broke because another rank died or stalled; that rank is the cause, not this one.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Reduction { sum, max };

// A flat tensor for each rank of a group. It is undefined where nothing travels, and so for this
// rank itself.
using Parcels = std::vector<at::Tensor>;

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
  // Sends sent[i] to rank i, and fills arrived[i] with what rank i sends to this one.
  virtual Completion all_to_all(const Parcels& arrived, const Parcels& sent) = 0;
};

}  // namespace xlaunch
