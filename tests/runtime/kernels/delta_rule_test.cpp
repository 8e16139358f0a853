#include "runtime/kernels/delta_rule.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "runtime/kernels/twin/delta_rule.h"
#include "tests/runtime/kernels/compare.h"
#include "tests/support/torch_check.h"

namespace xlaunch::kernels::test {
namespace {

std::vector<int64_t> offsets_of_lengths(const std::vector<int64_t>& lengths) {
  std::vector<int64_t> offsets{0};
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
  return offsets;
}

// A copy of x as the middle columns of a matrix that is NaN elsewhere.
at::Tensor among_columns(const at::Tensor& x) {
  return guarded(at::constant_pad_nd(x, {2, 3}, NAN)).narrow(1, 2, x.size(1));
}

// The whole matrix around such columns.
at::Tensor with_neighbours(const at::Tensor& x) {
  return x.as_strided({x.size(0), x.stride(0)}, x.strides(), x.storage_offset() - 2);
}

at::Tensor as_variable(const at::Tensor& x) {
  return x.to(at::kDouble).requires_grad_();
}

void check_against_doubles(const Tensors& actual, const Tensors& expected) {
  for (size_t result = 0; result < expected.size(); ++result) {
    CAPTURE(result);
    check_close(actual.at(result), expected[result].detach().to(at::kFloat));
  }
}

struct DeltaBatch {
  DeltaBatch(DeltaRule sizes, const std::vector<int64_t>& lengths, at::ScalarType type)
      : rule(std::move(sizes)) {
    rule.offsets = offsets_of_lengths(lengths);
    const int64_t tokens = rule.offsets.back();
    qkv = normal({tokens, rule.qkv_width()}, type, 1);
    dy = normal({tokens, rule.value_width()}, type, 2);
    // The first head remembers for hundreds of tokens, and the last one forgets at once.
    const at::Tensor rates = (at::arange(rule.value_heads) * 9 / rule.value_heads - 5).exp();
    const auto draw = [&](uint64_t seed) {
      return at::log_sigmoid(normal({tokens, rule.value_heads}, at::kFloat, seed, 2));
    };
    gates = guarded(at::cat({draw(3), draw(4) * rates}, 1));
  }

  // The output, and the gradients of qkv and of the gates.
  Tensors run(decltype(&delta_rule) forward, decltype(&delta_rule_backward) backward) const {
    const at::Tensor replaced = among_columns(qkv);
    const at::Tensor y = forward(replaced, gates, rule);
    const at::Tensor d_gates = backward(dy, replaced, gates, rule);
    CHECK(with_neighbours(replaced).isnan().sum().item<int64_t>() ==
          replaced.isnan().sum().item<int64_t>() + 5 * qkv.size(0));
    return {y, replaced, d_gates};
  }
  Tensors by_kernel() const { return run(delta_rule, delta_rule_backward); }
  Tensors by_twin() const { return run(twin::delta_rule, twin::delta_rule_backward); }

  Tensors by_recurrence() const {
    const at::Tensor all = as_variable(qkv);
    const at::Tensor logs = as_variable(gates);
    const auto unit_heads = [&](int64_t first) {
      const at::Tensor x =
          all.narrow(1, first, rule.key_width()).unflatten(1, {rule.key_heads, -1});
      return (x / (x.square().sum(2, true) + 1e-6).sqrt())
          .repeat_interleave(rule.value_heads / rule.key_heads, 1)
          .unsqueeze(3)
          .unbind();
    };
    const Tensors q = unit_heads(0);
    const Tensors k = unit_heads(rule.key_width());
    const Tensors v =
        all.slice(1, 2 * rule.key_width()).unflatten(1, {rule.value_heads, 1, -1}).unbind();
    const Tensors factors = logs.exp().view({-1, 2, rule.value_heads, 1, 1}).unbind();
    Tensors outputs;
    for (size_t d = 0; d + 1 < rule.offsets.size(); ++d) {
      at::Tensor state = all.new_zeros({rule.value_heads, rule.key_dim, rule.value_dim});
      for (int64_t t = rule.offsets[d]; t < rule.offsets[d + 1]; ++t) {
        state = state * factors[t][1];
        state = state + k[t] * (v[t] - (k[t] * state).sum(1, true)) * factors[t][0];
        outputs.push_back((q[t] * state).sum(1).flatten() / std::sqrt(rule.key_dim));
      }
    }
    const at::Tensor y = at::stack(outputs);
    y.backward(dy.to(at::kDouble));
    return {y, all.grad(), logs.grad()};
  }

  void check_kernel() const {
    // In bf16 the kernel rounds the state and each other operand before it multiplies by them.
    if (qkv.scalar_type() != at::kBFloat16) {
      return check_against_twin([&] { return by_kernel(); }, [&] { return by_twin(); }, 2);
    }
    const auto in_bf16 = [](Tensors results) {
      results[2] = results[2].to(at::kBFloat16);
      return results;
    };
    check_against_twin([&] { return in_bf16(by_kernel()); }, [&] { return in_bf16(by_twin()); },
                       16);
    // Rows differ much in size, which makes that bound loose for the typical element.
    const Tensors actual = by_kernel();
    const Tensors expected = by_twin();
    for (size_t result = 0; result < expected.size(); ++result) {
      const at::Tensor wanted = expected[result].to(at::kFloat);
      CHECK(((actual[result] - wanted).norm() / wanted.norm()).item<double>() < 0x1p-7);
    }
  }

  DeltaRule rule;
  at::Tensor qkv, gates, dy;
};

TEST_CASE("the delta rule's twin is the recurrence, and its gradient that of autograd") {
  // The longest document spans several slabs, and there are more documents than one slab takes.
  std::vector<int64_t> lengths{70, 1, 0, 64, 200, 129};
  lengths.resize(20, 3);
  const DeltaBatch batch({2, 6, 5, 3}, GENERATE_COPY(lengths, std::vector<int64_t>{1100}),
                         at::kFloat);
  check_against_doubles(batch.by_twin(), batch.by_recurrence());
}

TEST_CASE("the delta rule matches its twin") {
  const auto type = GENERATE(from_range(all_types));
  CAPTURE(type);
  DeltaBatch({2, 6, 21, 35}, {1, 33, 0, 64, 101, 2}, type).check_kernel();
  DeltaBatch({1, 2, 128, 128}, {75}, type).check_kernel();
}

TEST_CASE("the delta rule matches its twin over documents of several segments") {
  DeltaBatch({1, 2, 6, 5}, {4200, 2048}, at::kFloat).check_kernel();
}

TEST_CASE("nothing of one document reaches another through the delta rule, not even a NaN") {
  DeltaBatch batch({1, 2, 8, 8}, {40, 5, 70}, at::kFloat);
  for (const auto pass : {&DeltaBatch::by_kernel, &DeltaBatch::by_twin}) {
    const Tensors clean = (batch.*pass)();
    DeltaBatch spoilt = batch;
    spoilt.qkv = batch.qkv.clone();
    spoilt.qkv[41].fill_(NAN);
    const Tensors results = (spoilt.*pass)();
    for (size_t i = 0; i < results.size(); ++i) {
      CHECK(results[i].slice(0, 0, 40).equal(clean[i].slice(0, 0, 40)));
      CHECK(results[i].slice(0, 45).equal(clean[i].slice(0, 45)));
      CHECK(results[i][44].isnan().all().item<bool>());
    }
  }
}

TEST_CASE("the delta rule goes on from kept states as if the documents had not been cut") {
  const auto forward = GENERATE(&delta_rule, &twin::delta_rule);
  const DeltaBatch whole({2, 6, 21, 35}, {3, 71, 1200, 2}, at::kFloat);
  DeltaRule rule = whole.rule;
  rule.states = whole.gates.new_zeros({6, rule.value_heads, rule.key_dim, rule.value_dim});
  rule.places = at::tensor({4, 0, 5, 2}, at::kLong);
  const at::Tensor y = whole.dy.new_zeros(whole.dy.sizes());
  std::vector<int64_t> next = whole.rule.offsets;
  for (const std::vector<int64_t>& lengths :
       {std::vector<int64_t>{1, 1, 1100, 1}, {1, 69, 1, 0}, {1, 1, 99, 1}}) {
    Tensors pieces;
    for (size_t d = 0; d < lengths.size(); ++d) {
      pieces.push_back(at::arange(next[d], next[d] + lengths[d]));
      next[d] += lengths[d];
    }
    const at::Tensor rows = at::cat(pieces);
    rule.offsets = offsets_of_lengths(lengths);
    y.index_copy_(
        0, rows, forward(whole.qkv.index_select(0, rows), whole.gates.index_select(0, rows), rule));
  }
  check_against_doubles({y}, {whole.by_recurrence()[0]});
}

TEST_CASE("gradients pass through kept states as if the documents had not been cut") {
  const bool is_twin = GENERATE(false, true);
  const DeltaBatch whole({2, 6, 21, 35}, {3, 71, 1200, 2}, at::kFloat);
  DeltaRule rule = whole.rule;
  rule.states = whole.gates.new_zeros({6, rule.value_heads, rule.key_dim, rule.value_dim});
  rule.state_grads = rule.states.clone();
  rule.places = at::tensor({4, 0, 5, 2}, at::kLong);
  std::vector<std::pair<DeltaRule, at::Tensor>> calls;
  std::vector<int64_t> next = whole.rule.offsets;
  for (const std::vector<int64_t>& lengths :
       {std::vector<int64_t>{1, 1, 40, 1}, {1, 69, 1100, 0}, {1, 1, 60, 1}}) {
    Tensors pieces;
    for (size_t d = 0; d < lengths.size(); ++d) {
      pieces.push_back(at::arange(next[d], next[d] + lengths[d]));
      next[d] += lengths[d];
    }
    rule.offsets = offsets_of_lengths(lengths);
    const at::Tensor rows = calls.emplace_back(rule, at::cat(pieces)).second;
    rule.states = rule.states.clone();
    delta_rule(whole.qkv.index_select(0, rows), whole.gates.index_select(0, rows), rule);
  }

  const at::Tensor d_qkv = whole.qkv.new_zeros(whole.qkv.sizes());
  const at::Tensor d_gates = whole.gates.new_zeros(whole.gates.sizes());
  const auto backward = is_twin ? twin::delta_rule_backward : delta_rule_backward;
  for (; !calls.empty(); calls.pop_back()) {
    const auto& [call, rows] = calls.back();
    const at::Tensor qkv = whole.qkv.index_select(0, rows);
    d_gates.index_copy_(
        0, rows,
        backward(whole.dy.index_select(0, rows), qkv, whole.gates.index_select(0, rows), call));
    d_qkv.index_copy_(0, rows, qkv);
  }
  const Tensors expected = whole.by_recurrence();
  // At these sizes fp32 itself is more than one rounding away, as check_kernel() allows too.
  check_close(d_qkv, expected[1].to(at::kFloat), 2);
  check_close(d_gates, expected[2].to(at::kFloat), 2);
}

TEST_CASE("the delta rule takes no tokens, and refuses sizes that do not match") {
  DeltaBatch batch({1, 2, 4, 4}, {}, at::kFloat);
  CHECK(delta_rule(batch.qkv, batch.gates, batch.rule).size(0) == 0);
  CHECK(delta_rule_backward(batch.dy, batch.qkv, batch.gates, batch.rule).size(0) == 0);
  batch.rule.offsets = {0, 3};
  CHECK_THROWS_WITH(delta_rule(batch.qkv, batch.gates, batch.rule),
                    Catch::Matchers::ContainsSubstring("3 tokens need qkv of [3, 16]"));
}

struct ConvolutionBatch {
  ConvolutionBatch(int64_t channels, int64_t taps, at::ScalarType type) {
    Tensors positions;
    for (const int64_t length : lengths) positions.push_back(at::arange(length));
    convolution = {normal({channels, 1, taps}, type, 1), at::cat(positions)};
    x = among_columns(normal({convolution.positions.size(0), channels}, type, 2));
    dy = normal(x.sizes(), type, 3);
  }

  Tensors run(decltype(&convolve) forward, decltype(&convolve_backward) backward) const {
    const at::Tensor y = among_columns(dy);
    const at::Tensor grad = among_columns(dy);
    const at::Tensor weight_grad = normal(convolution.weight.sizes(), at::kFloat, 4);
    forward(x, convolution, y);
    backward(grad, x, convolution, weight_grad);
    return {with_neighbours(y), with_neighbours(grad), weight_grad};
  }

  std::vector<int64_t> lengths{2, 19, 1, 1, 3, 11};
  Convolution convolution;
  at::Tensor x, dy;
};

TEST_CASE("the convolution's twin is conv1d of each document alone") {
  const int64_t taps = GENERATE(1, 4, 50);
  const ConvolutionBatch batch(7, taps, at::kFloat);
  const at::Tensor x = as_variable(batch.x);
  const at::Tensor weight = as_variable(batch.convolution.weight);
  Tensors outputs;
  for (const at::Tensor& document : x.split_with_sizes(batch.lengths)) {
    const at::Tensor padded = at::constant_pad_nd(document.t(), {taps - 1, 0});
    outputs.push_back(at::silu(at::conv1d(padded, weight, {}, 1, at::IntArrayRef{0}, 1, 7)).t());
  }
  const at::Tensor y = at::cat(outputs);
  y.backward(batch.dy.to(at::kDouble));
  check_against_doubles(
      batch.run(twin::convolve, twin::convolve_backward),
      {at::constant_pad_nd(y, {2, 3}, NAN), at::constant_pad_nd(x.grad(), {2, 3}, NAN),
       weight.grad() + normal(weight.sizes(), at::kFloat, 4)});
}

TEST_CASE("the convolution matches its twin") {
  const auto type = GENERATE(from_range(all_types));
  const int64_t taps = GENERATE(1, 4, 7);
  CAPTURE(type, taps);
  const ConvolutionBatch batch(531, taps, type);
  check_against_twin([&] { return batch.run(convolve, convolve_backward); },
                     [&] { return batch.run(twin::convolve, twin::convolve_backward); });
}

struct GatedBatch {
  GatedBatch(int64_t rows, int64_t width, at::ScalarType type)
      : x(normal({rows, 3 * width}, type, 1)),
        dy(normal(x.sizes(), type, 2)),
        norm{among_columns(normal(x.sizes(), type, 3, 2)), normal({width}, type, 4), 0.01F} {}

  Tensors run(decltype(&gated_norm) forward, decltype(&gated_norm_backward) backward) const {
    const at::Tensor grad = guarded(dy);
    const at::Tensor gate_grad = among_columns(dy);
    const at::Tensor weight_grad = normal(norm.weight.sizes(), at::kFloat, 5);
    backward(grad, x, norm, gate_grad, weight_grad);
    return {forward(x, norm), grad, with_neighbours(gate_grad), weight_grad};
  }

  at::Tensor x, dy;
  GatedNorm norm;
};

TEST_CASE("the gated norm's twin follows its formula") {
  const GatedBatch batch(9, 7, at::kFloat);
  const at::Tensor x = as_variable(batch.x);
  const at::Tensor gate = as_variable(batch.norm.gate);
  const at::Tensor weight = as_variable(batch.norm.weight);
  const at::Tensor heads = x.view({9, 3, 7});
  const at::Tensor y =
      (heads / (heads.square().mean(2, true) + 0.01).sqrt() * weight).flatten(1) * at::silu(gate);
  y.backward(batch.dy.to(at::kDouble));
  check_against_doubles(batch.run(twin::gated_norm, twin::gated_norm_backward),
                        {y, x.grad(), at::constant_pad_nd(gate.grad(), {2, 3}, NAN),
                         weight.grad() + normal({7}, at::kFloat, 5)});
}

TEST_CASE("the gated norm matches its twin") {
  const auto type = GENERATE(from_range(all_types));
  CAPTURE(type);
  const GatedBatch batch(700, 37, type);
  check_against_twin([&] { return batch.run(gated_norm, gated_norm_backward); },
                     [&] { return batch.run(twin::gated_norm, twin::gated_norm_backward); });
}

TEST_CASE("the twins of the convolution and the gated norm take a large batch in pieces") {
  const auto check_all = [](const Tensors& actual, const Tensors& expected) {
    for (size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], 4);
  };
  const ConvolutionBatch wide(230'000, 2, at::kFloat);
  check_all(wide.run(twin::convolve, twin::convolve_backward),
            wide.run(convolve, convolve_backward));
  const GatedBatch tall(700, 4001, at::kFloat);
  check_all(tall.run(twin::gated_norm, twin::gated_norm_backward),
            tall.run(gated_norm, gated_norm_backward));
}

}  // namespace
}  // namespace xlaunch::kernels::test
