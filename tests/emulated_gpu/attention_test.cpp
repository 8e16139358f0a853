// What xlaunch does around LibTorch's CUDA kernels for attention.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "runtime/kernels/cudnn_attention.h"
#include "runtime/kernels/fused_attention.h"
#include "runtime/kernels/trials.h"
#include "runtime/kernels/twin/twin.h"
#include "tests/emulated_gpu/stand_ins.h"
#include "tests/runtime/kernels/compare.h"
#include "tests/support/torch_check.h"

namespace xlaunch::kernels::test {

namespace {

at::Tensor qkv_for(const Attention& options, at::ScalarType type) {
  return normal({options.offsets.back(), (options.heads + 2 * options.kv_heads) * options.head_dim},
                type, 1);
}

// Says that cuDNN, which is timed first, takes `share` of the other kernel's time.
Stopwatch finding(double share) {
  return [share, calls = 0](const std::function<void()>& work) mutable {
    work();
    return calls++ == 0 ? share : 1;
  };
}

}  // namespace

TEST_CASE("Padding, grouping and ALiBi around the fused kernels give the twin's attention") {
  const EmulatedGpu gpu;
  const auto kernel =
      GENERATE(AttentionKernel::flash_if_possible, AttentionKernel::memory_efficient);
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  // 300 is past what bf16 holds exactly, which ALiBi's positions must not mind.
  const Attention options = GENERATE(
      Attention{.heads = 2, .kv_heads = 2, .head_dim = 8, .offsets = {0, 1}},
      Attention{.heads = 6, .kv_heads = 2, .head_dim = 10, .offsets = {0, 9, 9, 40}, .window = 5},
      Attention{.heads = 4, .kv_heads = 2, .head_dim = 8, .offsets = {0, 2, 3, 5, 40, 42, 43, 47}},
      Attention{.heads = 1, .kv_heads = 1, .head_dim = 200, .offsets = {0, 5}},
      Attention{.heads = 4, .kv_heads = 2, .head_dim = 264, .offsets = {0, 7}, .scale = 0.1},
      Attention{.heads = 4,
                .kv_heads = 2,
                .head_dim = 16,
                .offsets = {0, 3, 303},
                .alibi_slopes = normal({4}, at::kFloat, 3, 0.2).abs(),
                .interleaved = true});
  CAPTURE(kernel, type, options.head_dim);

  const int64_t tokens = options.offsets.back();
  const at::Tensor qkv = qkv_for(options, type);
  const at::Tensor dy = normal({tokens, options.heads * options.head_dim}, type, 2);
  const AttentionResult expected = twin::attention(qkv, options);
  const AttentionResult actual = fused_attention(kernel, qkv, options);
  // ALiBi's slopes keep 16 bits, and in fp32 its scores grow with the position.
  const double roundings = options.alibi_slopes.defined() && type == at::kFloat ? 32 : 3;
  check_close(actual.output, expected.output, roundings);
  check_close(fused_attention_backward(kernel, dy, qkv, actual, options),
              twin::attention_backward(dy, qkv, expected, options), roundings);
  CHECK(EmulatedGpu::most_room <= 2 * tokens);
}

TEST_CASE("Flash attention does not get the idle queries") {
  const EmulatedGpu gpu;
  const Attention whole{
      .heads = 4,
      .kv_heads = 2,
      .head_dim = 10,
      .offsets = {0, 9, 9, 40, 44, 50},
      .window = GENERATE(0, 5),
      .alibi_slopes = GENERATE(false, true) ? normal({4}, at::kFloat, 3, 0.2).abs() : at::Tensor()};
  Attention options = whole;
  options.idle_queries = {0, 0, 20, 4, 5};
  const auto without_idle = [&](const at::Tensor& rows) {
    at::Tensor cleared = rows.clone();
    for (size_t i = 0; i < options.idle_queries.size(); ++i) {
      cleared.narrow(0, options.offsets[i], options.idle_queries[i]).zero_();
    }
    return cleared;
  };
  const at::Tensor qkv = qkv_for(whole, at::kBFloat16);
  const at::Tensor dy = without_idle(normal({50, 40}, at::kBFloat16, 2));
  const AttentionResult expected = twin::attention(qkv, whole);
  const AttentionResult actual = attention(qkv, options);
  CHECK(EmulatedGpu::flash_queries == 50 - 29);
  check_close(without_idle(actual.output), without_idle(expected.output), 3);
  check_close(attention_backward(dy, qkv, actual, options),
              twin::attention_backward(dy, qkv, expected, whole), 3);
}

TEST_CASE("One long document among hundreds of short ones reserves no room for each of them") {
  const EmulatedGpu gpu;
  Attention options{.heads = 1, .kv_heads = 1, .head_dim = 8, .offsets = {0}};
  for (int i = 0; i < 300; ++i) {
    options.offsets.push_back(options.offsets.back() + (i == 99 ? 400 : 2));
  }
  const at::Tensor qkv = qkv_for(options, at::kFloat);
  const AttentionResult result = fused_attention(AttentionKernel::memory_efficient, qkv, options);
  check_close(result.output, twin::attention(qkv, options).output, 3);
  CHECK(EmulatedGpu::most_room <= 2 * options.offsets.back());
}

TEST_CASE("A soft cap or sinks keep attention from the fused kernels, which have neither") {
  Attention options{.heads = 2, .kv_heads = 1, .head_dim = 8, .offsets = {0, 9, 40}, .window = 5};
  if (GENERATE(false, true)) {
    options.soft_cap = 0.5F;
  } else {
    options.sinks = normal({2}, at::kFloat, 3);
  }
  const at::Tensor qkv = qkv_for(options, at::kFloat);
  const at::Tensor dy = normal({40, 16}, at::kFloat, 2);
  const AttentionResult expected = attention(qkv, options);
  const at::Tensor expected_grad = attention_backward(dy, qkv, expected, options);

  const EmulatedGpu gpu;
  const AttentionResult actual = attention(qkv, options);
  CHECK(actual.saved.empty());
  check_close(actual.output, expected.output, 3);
  check_close(attention_backward(dy, qkv, actual, options), expected_grad, 3);
}

TEST_CASE("Under dropout, the fused kernels' gradient is that of their own output") {
  const EmulatedGpu gpu;
  const auto offsets =
      GENERATE(std::vector<int64_t>{0, 6, 12}, std::vector<int64_t>{0, 1, 1, 3, 24, 26});
  Attention options{.heads = 4, .kv_heads = 2, .head_dim = 6, .offsets = offsets, .dropout = 0.3F};
  for (size_t i = 1; i < offsets.size(); ++i) options.dropout_keys.emplace_back(i);
  const at::Tensor qkv = qkv_for(options, at::kFloat);
  const at::Tensor dy = normal({qkv.size(0), 24}, at::kFloat, 2);
  const at::Tensor direction = normal(qkv.sizes(), at::kFloat, 3);
  const auto loss_at = [&](double step) {
    return attention(qkv.add(direction, step), options).output.mul(dy).sum().item<double>();
  };
  const AttentionResult result = attention(qkv, options);
  const auto slope =
      attention_backward(dy, qkv, result, options).mul(direction).sum().item<double>();
  CHECK(std::abs((loss_at(1e-2) - loss_at(-1e-2)) / 2e-2 - slope) < 5e-3 * std::abs(slope));

  options.dropout_keys.back() = RandomKey(99);
  CHECK(!attention(qkv, options).output.equal(result.output));
}

TEST_CASE(
    "Attention dropout is the twin's if the fused kernels' two passes disagree on the masks") {
  const auto type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const EmulatedGpu gpu;
  const Trial& trial =
      *std::ranges::find(trials(), std::string_view("attention dropout"), &Trial::name);
  CHECK(!trial.find_fault({at::kCPU, type}));
  EmulatedGpu::backward_draws_other_masks = true;
  REQUIRE(trial.find_fault({at::kCPU, type}));

  trial.drop(kernels_of(at::kCPU));
  const Attention options{1, 1, 8, {0, 9}, 0.3F, {RandomKey(1)}};
  const at::Tensor qkv = qkv_for(options, type);
  CHECK(attention(qkv, options).output.equal(twin::attention(qkv, options).output));
}

TEST_CASE("cuDNN's attention is taken only where it is right and faster") {
  using Catch::Matchers::StartsWith;
  const EmulatedGpu gpu;
  const Attention shape{.heads = 4, .kv_heads = 2, .head_dim = 24, .offsets = {0, 128, 256, 384}};
  const at::Tensor qkv = qkv_for(shape, at::kBFloat16);
  const auto goes_to_cudnn = [&](const Attention& options) {
    const int before = EmulatedGpu::cudnn_calls;
    attention(qkv, options);
    return EmulatedGpu::cudnn_calls > before;
  };

  EmulatedGpu::cudnn_gain = 1.1;
  CHECK_THAT(race_cudnn(shape, qkv.options(), finding(0.5)).value_or(""),
             StartsWith("result 2 is off"));
  EmulatedGpu::cudnn_gain = 1;
  EmulatedGpu::cudnn_fails = true;
  CHECK(race_cudnn(shape, qkv.options(), finding(0.5)) == "no execution plan");
  EmulatedGpu::cudnn_fails = false;
  CHECK(!race_cudnn(shape, qkv.options(), finding(0.99)));
  CHECK(!goes_to_cudnn(shape));

  CHECK(!race_cudnn(shape, qkv.options(), finding(0.8)));
  CHECK(goes_to_cudnn(shape));
  const at::Tensor dy = normal({384, 96}, at::kBFloat16, 2);
  check_close(attention_backward(dy, qkv, attention(qkv, shape), shape),
              twin::attention_backward(dy, qkv, twin::attention(qkv, shape), shape), 3);

  // It would compile a plan for each new shape, and knows no window.
  CHECK(!goes_to_cudnn({4, 2, 24, {0, 128, 200, 384}}));
  CHECK(!goes_to_cudnn({4, 2, 24, {0, 384}}));
  const Attention partial{4, 2, 24, {0, 192, 384}};
  CHECK(!race_cudnn(partial, qkv.options(), finding(0.5)));
  CHECK(!goes_to_cudnn(partial));
  Attention windowed = shape;
  windowed.window = 5;
  CHECK(!goes_to_cudnn(windowed));
}

}  // namespace xlaunch::kernels::test
