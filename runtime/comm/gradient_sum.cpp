#include "runtime/comm/gradient_sum.h"

#include <ATen/ops/sum.h>

namespace xlaunch {

GradientSum::GradientSum(Group& group, at::Tensor buffer, Into into, bool may_narrow)
    : group_(group), buffer_(std::move(buffer)) {
  if (!may_narrow || !group.links().are_slow()) {
    round_ = into == Into::own_part ? group.reduce_scatter(buffer_) : group.all_reduce(buffer_);
    return;
  }
  int64_t stride = 1;
  for (const int64_t count : group.links().exchange_rounds) {
    const int64_t place = group.rank() / stride % count;
    exchanges_.push_back({group.rank() - place * stride, stride, count});
    stride *= count;
  }
  must_gather_ = into == Into::whole_buffer;
  narrow_ = buffer_.new_empty(buffer_.sizes(), buffer_.options().dtype(at::kBFloat16));
  begin_exchange(buffer_, narrow_);
}

// The terms are one share for each of some ranks, in rank order. Of those shares, peer i takes
// every one whose number is i modulo the count of peers.
void GradientSum::begin_exchange(const at::Tensor& terms, const at::Tensor& room) {
  const Peers& peers = exchanges_.front();
  const int64_t share = buffer_.numel() / group_.size();
  room.view({peers.count, -1, share}).copy_(terms.view({-1, peers.count, share}).transpose(0, 1));
  arrived_ = scratch(0, terms.numel());
  std::vector<int64_t> counts(group_.size());
  for (int64_t i = 0; i < peers.count; ++i) {
    counts[peers.first + i * peers.stride] = terms.numel() / peers.count;
  }
  round_ = group_.all_to_all(arrived_, counts, room, counts);
}

void GradientSum::advance() {
  round_.wait();
  if (exchanges_.empty()) {
    if (std::exchange(must_gather_, false)) buffer_.copy_(narrow_, /*non_blocking=*/true);
    return;
  }
  const at::Tensor terms = arrived_.view({exchanges_.front().count, -1});
  at::Tensor sum = narrow_.view(at::kFloat).narrow(0, 0, terms.size(1));
  at::sum_out(sum, terms, 0, /*keepdim=*/false, at::kFloat);
  exchanges_.pop_front();
  if (!exchanges_.empty()) return begin_exchange(sum, scratch(sum.numel(), sum.numel()));

  const at::Tensor own = group_.own_part(buffer_).copy_(sum, /*non_blocking=*/true);
  if (!must_gather_) return;
  // Every rank takes the rounded sums, its own too, so that all hold the same bits.
  group_.own_part(narrow_).copy_(own);
  round_ = group_.all_gather(narrow_);
}

at::Tensor GradientSum::scratch(int64_t start, int64_t count) const {
  return buffer_.view(at::kBFloat16).narrow(0, start, count);
}

}  // namespace xlaunch
