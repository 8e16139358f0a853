#pragma once

#include <ATen/core/Tensor.h>

#include <deque>

#include "runtime/comm/group.h"

namespace xlaunch {

// Sums a flat fp32 buffer over a group, in one collective or in several rounds of them.
//
// Over slow links the terms may travel as bf16, which halves the bytes. A back end's own reduction
// would then add in bf16 too, so the ranks exchange their terms instead, and each adds up its part
// in fp32. They do so in the rounds of the group's links, so that what crosses a network is one
// sum for each node rather than one term for each rank. bf16 serves fp16 training
// too: having fp32's range, it cannot overflow on one layout and not on another.
class GradientSum {
 public:
  // Where the sum is wanted. With `own_part`, the rest of the buffer is left arbitrary.
  enum class Into { own_part, whole_buffer };

  // Collective: begins the first round. To be narrowed, the buffer's length must be a multiple of
  // twice the group's size.
  GradientSum(Group& group, at::Tensor buffer, Into into, bool may_narrow);

  bool is_in_last_round() const { return exchanges_.size() + (must_gather_ ? 1 : 0) <= 1; }
  // Collective: waits for the present round, and begins the next or completes the sum. Work is
  // queued on the current stream, and if that is another than at first, keep this object until the
  // stream has done it.
  void advance();

 private:
  // Those who meet in one round: `count` ranks of the group, `stride` apart.
  struct Peers {
    int64_t first = 0;
    int64_t stride = 1;
    int64_t count = 0;
  };

  void begin_exchange(const at::Tensor& terms, const at::Tensor& room);
  // The buffer's memory, which is free while its terms travel.
  at::Tensor scratch(int64_t start, int64_t count) const;

  Group& group_;
  at::Tensor buffer_;
  // As long as the buffer, in bf16. It holds the terms that are sent first, and later their sums.
  at::Tensor narrow_;
  at::Tensor arrived_;
  // Those that are not complete, the present one first.
  std::deque<Peers> exchanges_;
  bool must_gather_ = false;
  Pending round_;
};

}  // namespace xlaunch
