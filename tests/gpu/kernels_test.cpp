// test_kernels.py runs each case in a process of its own, since a CUDA error spoils all that
// follow. With XLAUNCH_CHECK_DEVICE=cpu, the CPU and its kernels stand in for the GPU.

#include <ATen/ops/arange.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "env/base/text.h"
#include "runtime/gpu/gpu.h"
#include "runtime/kernels/fused_attention.h"
#include "runtime/kernels/norm.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/kernels/rows.h"
#include "runtime/kernels/trials.h"

// LibTorch has a CHECK of its own.
#undef CHECK
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace xlaunch::kernels {

namespace {

struct Sizes {
  int64_t tokens;
  int64_t width;
  int64_t head_dim;
};

c10::Device bind_device() {
  return get_variable("XLAUNCH_CHECK_DEVICE") == "cpu" ? c10::Device(at::kCPU) : gpu::bind(0);
}

void check_trial(const Trial& trial, const Sample& sample) {
  INFO(fmt::format("in {} with {} tokens, width {} and heads of {}", c10::toString(sample.type),
                   sample.tokens, sample.width, sample.head_dim));
  const std::string fault = trial.find_fault(sample).value_or("");
  INFO(fault);
  CHECK(fault.empty());
}

// A case for one trial, on awkward and on real sizes.
class TrialCase : public Catch::ITestInvoker {
 public:
  explicit TrialCase(const Trial& trial) : trial_(trial) {}

  void invoke() const override {
    const auto type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
    const auto sizes = GENERATE(Sizes{19, 320, 32}, Sizes{3, 8, 16}, Sizes{37, 53, 6},
                                Sizes{131, 1027, 10}, Sizes{1500, 896, 64}, Sizes{70, 14336, 128},
                                Sizes{9, 50257, 80}, Sizes{40, 72, 200}, Sizes{40, 72, 264});
    const c10::Device device = bind_device();
    if (type == at::kBFloat16 && device.is_cuda() && !gpu::card().has_bf16) {
      SKIP("this card has no bf16");
    }
    check_trial(trial_, {device, type, sizes.tokens, sizes.width, sizes.head_dim});
  }

 private:
  const Trial& trial_;
};

[[maybe_unused]] const bool are_trials_registered = [] {
  for (const Trial& trial : trials()) {
    const Catch::AutoReg registration(Catch::Detail::make_unique<TrialCase>(trial),
                                      CATCH_INTERNAL_LINEINFO, "", {trial.name});
  }
  return true;
}();

at::Tensor wave(int64_t rows, int64_t columns, c10::Device device) {
  return at::arange(rows * columns, at::kFloat).sin().view({rows, columns}).to(device);
}

}  // namespace

TEST_CASE("The attention of older cards agrees with its twin in 16 bits") {
  const c10::Device device = bind_device();
  const auto trial = std::ranges::find(trials(), std::string_view("attention"), &Trial::name);
  REQUIRE(trial != trials().end());
  if (device.is_cpu()) SKIP("LibTorch has this kernel only for GPUs");
  constexpr auto older = AttentionKernel::memory_efficient;
  kernels_of(device).attention = [](const auto&... all) { return fused_attention(older, all...); };
  kernels_of(device).attention_backward = [](const auto&... all) {
    return fused_attention_backward(older, all...);
  };
  const auto sizes = GENERATE(Sizes{37, 0, 6}, Sizes{1500, 0, 64}, Sizes{300, 0, 128});
  check_trial(*trial, {device, at::kHalf, sizes.tokens, sizes.width, sizes.head_dim});
}

TEST_CASE("A value that is not finite reaches the loss and the gradient's norm") {
  const c10::Device device = bind_device();
  const float bad =
      GENERATE(std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity());
  const at::Tensor values = wave(3, 4104, device);
  values[1][4100].fill_(bad);
  const at::Tensor targets = values.new_zeros({3}, values.options().dtype(at::kLong));
  CHECK(logit_statistics(values, targets)[0].isfinite().sum().item<int64_t>() == 2);
  const at::Tensor total = values.new_zeros({}, values.options().dtype(at::kDouble));
  add_sum_of_squares(total, values.flatten());
  CHECK(!total.isfinite().item<bool>());
}

TEST_CASE("A norm's weight gradient has the same bits each time, so that replicas cannot drift") {
  const at::Tensor x = wave(5000, 896, bind_device());
  const at::Tensor grads = x.new_zeros({2, 896});
  for (const int64_t i : {0, 1}) rms_norm_backward(x.flip(0), x, x[0], 1e-5F, grads[i]);
  CHECK(grads[0].equal(grads[1]));
  CHECK(grads[0].any().item<bool>());
}

}  // namespace xlaunch::kernels
