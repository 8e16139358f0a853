#include "runtime/optim/loss_scale.h"

#include <catch2/catch_test_macros.hpp>
#include <string_view>
#include <vector>

namespace xlaunch {

namespace {

// The scale after each update; 'x' is an overflow.
std::vector<double> scales(const LossScaleSpec& spec, std::string_view updates,
                           DType compute = DType::fp16) {
  LossScale scale(spec, compute);
  std::vector<double> values;
  for (const char update : updates) {
    scale.record(update == 'x');
    values.push_back(scale.value());
  }
  return values;
}

}  // namespace

TEST_CASE("the loss scale halves on overflow, doubles after a window and respects hysteresis") {
  using Values = std::vector<double>;
  LossScaleSpec spec{.initial_power = 3, .window = 2, .hysteresis = 1, .minimum = 2};
  CHECK(scales(spec, "x.x..xxx") == Values{4, 4, 2, 2, 4, 2, 2, 2});
  CHECK(scales(spec, "x..", DType::bf16) == Values{1, 1, 1});
  spec.hysteresis = 2;
  CHECK(scales(spec, "x.x..xx") == Values{8, 8, 4, 4, 8, 8, 4});
  spec.consecutive_hysteresis = true;
  CHECK(scales(spec, "x.x.xx") == Values{8, 8, 8, 8, 8, 4});
  spec.fixed = 128;
  CHECK(scales(spec, "xx..") == Values{128, 128, 128, 128});
}

}  // namespace xlaunch
