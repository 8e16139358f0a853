#include "runtime/kernels/matmul.h"

#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>

#include "runtime/kernels/dispatch/onednn.h"
#include "runtime/kernels/twin/twin.h"
#include "tests/runtime/kernels/compare.h"
#include "tests/support/torch_check.h"

namespace xlaunch::kernels::test {
namespace {

struct Layer {
  Layer(int64_t tokens, int64_t in, int64_t out, at::ScalarType type)
      : x(normal({tokens, in}, type, 1)),
        weight(normal({out, in}, type, 2)),
        bias(normal({out}, type, 3)),
        dy(normal({tokens, out}, type, 4)),
        grad(normal({out, in}, at::kFloat, 5)) {}

  Tensors by_kernels() const {
    const auto sum = guarded(grad);
    add_linear_weight_grad(sum, dy, x);
    const auto y = guarded(dy);
    add_linear(y, x, weight);
    const auto dx = guarded(x);
    add_linear_input_grad(dx, dy, weight);
    return {linear(x, weight), linear(x, weight, bias), linear_input_grad(dy, weight), sum, y, dx};
  }

  Tensors by_twins() const {
    const auto sum = guarded(grad);
    twin::add_linear_weight_grad(sum, dy, x);
    const auto y = guarded(dy);
    twin::add_linear(y, x, weight);
    const auto dx = guarded(x);
    twin::add_linear_input_grad(dx, dy, weight);
    return {twin::linear(x, weight, {}),
            twin::linear(x, weight, bias),
            twin::linear_input_grad(dy, weight),
            sum,
            y,
            dx};
  }

  void check() const {
    check_against_twin([&] { return by_kernels(); }, [&] { return by_twins(); });
  }

  at::Tensor x, weight, bias, dy, grad;
};

TEST_CASE("the twins of the matrix products match autograd") {
  const Layer layer(5, 7, 3, at::kFloat);
  const auto x = layer.x.clone().requires_grad_();
  const auto weight = layer.weight.clone().requires_grad_();
  const auto y = (x.unsqueeze(1) * weight).sum(2);
  y.backward(layer.dy);

  const Tensors results = layer.by_twins();
  check_close(results[0], y.detach());
  check_close(results[1], y.detach() + layer.bias);
  check_close(results[2], x.grad());
  check_close(results[3], layer.grad + weight.grad());
  check_close(results[4], layer.dy + y.detach());
  check_close(results[5], layer.x + x.grad());
}

TEST_CASE("matrix products match their twins") {
  using Sizes = std::array<int64_t, 3>;
  const auto type = GENERATE(from_range(all_types));
  // Empty; smaller than a tile; ragged; enough for threads; each size longer than a block,
  // ragged and then in whole vectors, which go straight to the result; several blocks of
  // tokens in each of several bands of a transposed operand.
  const auto [tokens, in, out] =
      GENERATE(Sizes{0, 8, 4}, Sizes{3, 0, 4}, Sizes{3, 8, 0}, Sizes{1, 1, 1}, Sizes{5, 3, 17},
               Sizes{14, 64, 128}, Sizes{131, 190, 163}, Sizes{2311, 18, 35}, Sizes{9, 2101, 33},
               Sizes{10, 34, 2402}, Sizes{4, 1090, 1061}, Sizes{1301, 32, 208},
               Sizes{7, 1312, 1344}, Sizes{547, 20, 299});
  CAPTURE(type, tokens, in, out);
  Layer(tokens, in, out, type).check();
}

TEST_CASE("a weight's gradient through oneDNN matches its twin") {
  if (!onednn::has_weight_grad()) SKIP("oneDNN has no bf16 kernel for this processor");
  using Sizes = std::array<int64_t, 3>;
  const auto [tokens, in, out] = GENERATE(Sizes{1, 1, 1}, Sizes{5, 3, 17}, Sizes{64, 64, 256},
                                          Sizes{131, 190, 163}, Sizes{1091, 70, 531});
  CAPTURE(tokens, in, out);
  const Layer layer(tokens, in, out, at::kBFloat16);
  const auto by = [&](const auto& add) {
    return [&layer, add] {
      const at::Tensor sum = guarded(layer.grad);
      add(sum, layer.dy, layer.x);
      return Tensors{sum};
    };
  };
  check_against_twin(by(&onednn::add_weight_grad),
                     by([](const auto&... all) { twin::add_linear_weight_grad(all...); }));
}

TEST_CASE("matrix products carry NaN and infinity to their own rows and columns") {
  const auto type = GENERATE(from_range(all_types));
  const Layer layer(9, 21, 35, type);
  layer.x[3][0] = NAN;
  layer.dy[5][34] = INFINITY;
  layer.check();
}

TEST_CASE("an fp16 result that is too large becomes infinite, as loss scaling expects") {
  const Layer layer(3, 20, 40, at::kHalf);
  layer.dy.fill_(2000);
  layer.weight.fill_(-1);
  on_every_instruction_set(
      [&] { CHECK(linear_input_grad(layer.dy, layer.weight).isneginf().all().item<bool>()); });
}

TEST_CASE("a token's product does not depend on the rest of the batch") {
  const Layer layer(50, 1100, GENERATE(70, 80), at::kFloat);
  const auto some = [](const at::Tensor& x) { return x.narrow(0, 17, 5); };
  on_every_instruction_set([&] {
    CHECK(linear(some(layer.x), layer.weight).equal(some(linear(layer.x, layer.weight))));
  });
}

TEST_CASE("matrix products take strided tensors and reject sizes that do not match") {
  const Layer layer(6, 10, 4, at::kFloat);
  check_close(linear(layer.x, layer.weight.t().contiguous().t()), linear(layer.x, layer.weight));
  CHECK_THROWS_AS(linear(layer.dy, layer.weight), c10::Error);
  CHECK_THROWS_AS(linear_input_grad(layer.x, layer.weight), c10::Error);
  CHECK_THROWS_AS(add_linear_weight_grad(layer.grad, layer.x, layer.dy), c10::Error);
}

}  // namespace
}  // namespace xlaunch::kernels::test
