#include "runtime/comm/device_watch.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "env/base/file.h"
#include "env/worker/heartbeat_file.h"
#include "tests/support/scratch.h"
#include "tests/support/torch_check.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

// While it lives the CPU has events, which are reached in order and only when the test says so.
class SteppedDevice final : public c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CPU> {
 public:
  SteppedDevice() { c10::impl::registerDeviceGuard(type(), this); }
  ~SteppedDevice() override { c10::impl::registerDeviceGuard(type(), usual_); }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    *event = new int(++recorded_);
  }
  bool queryEvent(void* event) const override {
    ++queries;
    return *static_cast<int*>(event) <= reached;
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<int*>(event);
  }

  std::atomic<int> reached = 0;
  mutable std::atomic<int> queries = 0;

 private:
  const c10::impl::DeviceGuardImplInterface* usual_ =
      c10::impl::getDeviceGuardImpl(c10::DeviceType::CPU);
  mutable int recorded_ = 0;
};

bool comes_true(const std::function<bool()>& condition) {
  for (const auto deadline = std::chrono::steady_clock::now() + 60s; !condition();) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

}  // namespace

TEST_CASE("who waits for peers follows the device's events, whatever the host is doing") {
  const test::Scratch scratch;
  const fs::path file = scratch.write("heartbeat", "");
  ::setenv(heartbeat_file_variable, file.c_str(), 1);
  Heartbeat heartbeat;
  ::unsetenv(heartbeat_file_variable);
  const auto record = [&] {
    HeartbeatRecord read{};
    File::open(file).read_at(0, &read, sizeof read);
    return read;
  };
  const auto becomes = [&](DeviceState state) {
    return comes_true([&] { return record().device_state == static_cast<uint32_t>(state); });
  };
  SteppedDevice device;
  DeviceWatch watch(c10::Device(c10::DeviceType::CPU), heartbeat, 1ms);
  std::atomic<bool> is_complete = false;

  // A rank whose device never reaches the collective is the culprit, though its host waits.
  auto flight = watch.follow([&] { return is_complete.load(); });
  heartbeat.begin_wait();
  REQUIRE(becomes(DeviceState::computing));
  CHECK_FALSE(record().waits_for_peers());
  heartbeat.end_wait();

  // One whose device is in the collective is not, though its host is blocked in some other call.
  device.reached = 1;
  REQUIRE(becomes(DeviceState::waiting));
  CHECK(record().waits_for_peers());
  // While nothing moves, nothing beats.
  const auto looks_again = [&] {
    return comes_true([&, seen = device.queries.load()] { return device.queries > seen + 5; });
  };
  REQUIRE(looks_again());
  const uint64_t beats = record().beats;
  REQUIRE(looks_again());
  CHECK(record().beats == beats);

  // A host that hangs with a finished prefetch in hand waits for nobody.
  is_complete = true;
  REQUIRE(becomes(DeviceState::detached));
  CHECK_FALSE(record().waits_for_peers());

  // Once the host has queued its wait, it is the stream's standing still that counts.
  watch.bracket([] {});
  flight.reset();
  REQUIRE(becomes(DeviceState::computing));
  device.reached = 2;
  REQUIRE(becomes(DeviceState::waiting));
  device.reached = 3;
  REQUIRE(becomes(DeviceState::detached));
  heartbeat.begin_wait();
  CHECK(record().waits_for_peers());
}

}  // namespace xlaunch
