#include "runtime/comm/first_transfer.h"

#include <ATen/ops/arange.h>

#include <future>

#include "tests/support/torch_check.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

// Delivers what a sound peer sends, and then does `more` to it.
class Peer final : public Transport {
 public:
  explicit Peer(std::function<void(const at::Tensor&)> more) : more_(std::move(more)) {}

  Completion all_gather(const at::Tensor& buffer) override {
    buffer.copy_(at::arange(1, buffer.numel() + 1));
    return [this, buffer] { more_(buffer); };
  }
  Completion all_reduce(const at::Tensor& /*buffer*/, Reduction /*reduction*/) override {
    return {};
  }
  Completion reduce_scatter(const at::Tensor& /*buffer*/) override { return {}; }
  Completion all_to_all(const Parcels& /*arrived*/, const Parcels& /*sent*/) override { return {}; }

 private:
  std::function<void(const at::Tensor&)> more_;
};

bool arrives(const std::function<void(const at::Tensor&)>& more, std::chrono::milliseconds limit,
             const std::function<void()>& on_hang) {
  Group group(0, 2, std::make_unique<Peer>(more), nullptr);
  return first_transfer_arrives(group, at::kCPU, limit, on_hang);
}

}  // namespace

TEST_CASE("The first transfer finds one damaged element, without waiting out its limit") {
  bool has_hung = false;
  const auto note = [&] { has_hung = true; };
  CHECK(arrives([](const at::Tensor&) {}, 1h, note));
  CHECK(!arrives([](const at::Tensor& buffer) { buffer[-1].zero_(); }, 1h, note));
  CHECK(!has_hung);
}

TEST_CASE("A first transfer that hangs is reported from another thread") {
  std::promise<void> reported;
  auto status = std::future_status::timeout;
  arrives([&](const at::Tensor&) { status = reported.get_future().wait_for(60s); }, 10ms,
          [&] { reported.set_value(); });
  CHECK(status == std::future_status::ready);
}

}  // namespace xlaunch
