// The CUDA kernels' own source, and the check that they pass at start-up, both on the CPU.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "runtime/kernels/cuda/entries.h"
#include "runtime/kernels/trials.h"
#include "tests/emulated_gpu/stand_ins.h"
#include "tests/support/torch_check.h"

namespace xlaunch::kernels {

using cpu::Matrix;
using test::BorrowedTable;

TEST_CASE("Each CUDA kernel agrees with its twin in emulation") {
  // Rows of less than a warp, of several, and of more than a block; with and without wide packs.
  const auto sample =
      GENERATE(Sample{at::kCPU, at::kBFloat16, 19, 264, 32},
               Sample{at::kCPU, at::kBFloat16, 7, 53, 6}, Sample{at::kCPU, at::kHalf, 3, 8, 16},
               Sample{at::kCPU, at::kHalf, 5, 3, 2}, Sample{at::kCPU, at::kFloat, 37, 24, 16},
               Sample{at::kCPU, at::kFloat, 3, 515, 10}, Sample{at::kCPU, at::kHalf, 131, 40, 8});
  const test::EmulatedGpu gpu;
  for (const Trial& trial : trials()) {
    const std::string fault = trial.find_fault(sample).value_or("");
    CAPTURE(trial.name, fault, sample.type, sample.tokens, sample.width, sample.head_dim);
    CHECK(fault.empty());
  }
}

TEST_CASE("CUDA's AdamW rounds bf16 moments by the same random bits as the CPU's kernel") {
  // Nothing is learnt and the moments only decay, so no rounding but the stochastic one differs.
  const AdamWStep step{0, 0.75, 0.625, 1, 1};
  const TensorRun run{{3, 93}, 0, RandomKey(3), {7, 11, 24, 48}};
  const float grad_scale = 0;
  const auto moments_after = [&](decltype(&cpu::adamw) kernel) {
    std::vector<float> zeros(300);
    std::vector<at::BFloat16> moments(208, 1.0078125F);
    kernel({zeros.data(), &zeros[100], moments.data(), &moments[104], cpu::Type::bf16, &zeros[200],
            cpu::Type::f32, &grad_scale},
           {&run, 1}, step);
    return std::vector<float>(moments.begin(), moments.end());
  };
  CHECK(moments_after(cuda::adamw) == moments_after(cpu::adamw));
}

TEST_CASE("More tensors than fit in one launch's parameters are all updated and summed") {
  std::vector<TensorRun> runs;
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < 101; ++i) {
    runs.push_back({{3 * i, i == 7 ? 0 : 2}});
    stretches.push_back(runs.back().stretch);
  }
  std::vector<float> master(303);
  const std::vector<float> ones(303, 1);
  cuda::sgd({.master = master.data(), .grad = ones.data(), .grad_scale = ones.data()}, runs, {1});
  CHECK(std::ranges::count(master, -1) == 200);
  double total = 0;
  cuda::add_sum_of_squares(ones.data(), stretches, &total);
  CHECK(total == 200);
}

TEST_CASE("Running out of memory in a trial is not taken for a wrong kernel") {
  const BorrowedTable borrowed;
  borrowed.table.gelu = [](const Matrix&, bool, void*) {
    TORCH_CHECK(false, "CUDA error: out of memory");
  };
  CHECK_THROWS_AS(drop_wrong_kernels(at::kCPU, at::kFloat), c10::Error);
}

TEST_CASE("Sound kernels pass the start-up check") {
  const auto type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const BorrowedTable borrowed;
  const std::vector<std::string> dropped = drop_wrong_kernels(at::kCPU, type);
  CAPTURE(dropped);
  CHECK(dropped.empty());
}

TEST_CASE("A kernel that is wrong or fails at start-up gives way to its twin") {
  using Catch::Matchers::Equals;
  using Catch::Matchers::StartsWith;
  const BorrowedTable borrowed;
  borrowed.table.swiglu = [](const Matrix& x, void* y) {
    cpu::swiglu(x, y);
    static_cast<float*>(y)[x.rows * x.columns / 2 - 1] += 0.01F;
  };
  borrowed.table.gelu = [](const Matrix&, bool, void*) { TORCH_CHECK(false, "no image\nat all"); };

  const std::vector<std::string> dropped = drop_wrong_kernels(at::kCPU, at::kFloat);
  REQUIRE(dropped.size() == 2);
  CHECK_THAT(dropped[0], StartsWith("SwiGLU (result 1 is off by"));
  CHECK_THAT(dropped[1], Equals("GELU (no image)"));
  CHECK(drop_wrong_kernels(at::kCPU, at::kFloat).empty());
}

}  // namespace xlaunch::kernels
