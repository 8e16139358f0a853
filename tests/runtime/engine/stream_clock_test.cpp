#include "runtime/engine/stream_clock.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <catch2/catch_test_macros.hpp>

namespace xlaunch {
namespace {

// While it lives, the CPU has timed events, which hold the milliseconds at which they are reached.
struct TimedEvents final : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CPU> {
  TimedEvents() { c10::impl::registerDeviceGuard(c10::DeviceType::CPU, this); }
  ~TimedEvents() override { c10::impl::registerDeviceGuard(c10::DeviceType::CPU, usual); }

  static double& time_of(void* event) { return *static_cast<double*>(event); }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    REQUIRE(flag == c10::EventFlag::BACKEND_DEFAULT);
    if (*event == nullptr) *event = &events.at(made++);
    time_of(*event) = queued_until;
  }
  bool queryEvent(void* event) const override { return time_of(event) <= now; }
  void synchronizeEvent(void* event) const override { now = time_of(event); }
  double elapsedTime(void* first, void* second, c10::DeviceIndex /*index*/) const override {
    return time_of(second) - time_of(first);
  }

  const c10::impl::DeviceGuardImplInterface* usual =
      c10::impl::getDeviceGuardImpl(c10::DeviceType::CPU);
  double queued_until = 0;
  mutable double now = 0;
  // Few, because they must be used again.
  mutable std::array<double, 3> events{};
  mutable size_t made = 0;
};

TEST_CASE("a stream's clock reads only the events that were reached, and uses them again") {
  TimedEvents device;
  const auto clock = make_stream_clock(c10::DeviceType::CPU);
  clock->mark();
  CHECK(clock->take() == 0);
  for (int update = 0; update < 5; ++update) {
    for (const double milliseconds : {250, 500}) {
      device.queued_until += milliseconds;
      clock->mark();
    }
    CHECK(!clock->take());
    device.now += 250;
    CHECK(clock->take() == 0.25);
    CHECK(!clock->take());
    clock->drain();
    CHECK(clock->take() == 0.5);
  }
}

}  // namespace
}  // namespace xlaunch
