#include "runtime/comm/first_transfer.h"

#include <ATen/ops/arange.h>

#include <future>

namespace xlaunch {

namespace {

// Enough for the protocol that large buffers use.
constexpr int64_t elements_per_rank = 1 << 20;

}  // namespace

bool first_transfer_arrives(Group& group, c10::Device device, std::chrono::milliseconds limit,
                            const std::function<void()>& on_hang) {
  const at::Tensor expected = at::arange(1, elements_per_rank * group.size() + 1, at::kInt);
  const at::Tensor buffer = expected.new_zeros(expected.sizes()).to(device);
  group.own_part(buffer).copy_(group.own_part(expected));

  std::future<void> timer;
  // Dropped before the timer, which that wakes.
  std::promise<void> over;
  timer = std::async(std::launch::async, [&, end = over.get_future()] {
    if (end.wait_for(limit) == std::future_status::timeout) on_hang();
  });
  group.all_gather(buffer).wait();
  if (!buffer.cpu().equal(expected)) return false;
  if (!group.links().are_slow()) return true;

  // Gradients will go from each rank straight to others, and not only round the ring.
  const at::Tensor arrived = buffer.new_zeros(buffer.sizes());
  const std::vector<int64_t> counts(group.size(), elements_per_rank);
  group.all_to_all(arrived, counts, buffer, counts).wait();
  return arrived.cpu().equal(group.own_part(expected).repeat(group.size()));
}

}  // namespace xlaunch
