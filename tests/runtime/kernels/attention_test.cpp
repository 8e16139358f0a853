#include "runtime/kernels/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "runtime/kernels/twin/twin.h"
#include "tests/runtime/kernels/compare.h"
#include "tests/support/torch_check.h"

namespace xlaunch::kernels::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// In bf16 the kernel rounds the weights and their gradients before it multiplies by them.
constexpr double attention_roundings = 4;

struct Batch {
  Batch(Attention shape, at::ScalarType type, float dropout = 0) : options(std::move(shape)) {
    const int64_t tokens = options.offsets.back();
    qkv = normal({tokens, (options.heads + 2 * options.kv_heads) * options.head_dim}, type, 1);
    dy = normal({tokens, options.heads * options.head_dim}, type, 2);
    options.dropout = dropout;
    options.first_head = 5;
    for (size_t i = 1; i < options.offsets.size(); ++i) options.dropout_keys.emplace_back(i);
  }

  void use_alibi() { options.alibi_slopes = at::arange(-1, -1 - options.heads, -1).exp2(); }

  void check() const {
    const AttentionResult saved = twin::attention(qkv, options);
    const auto run = [&](auto forward, auto backward) -> Tensors {
      const AttentionResult result = forward(qkv, options);
      return {result.output, result.logsumexp, backward(dy, qkv, saved, options)};
    };
    check_against_twin([&] { return run(attention, attention_backward); },
                       [&] { return run(twin::attention, twin::attention_backward); },
                       attention_roundings);
  }

  Attention options;
  at::Tensor qkv, dy;
};

// The header's definition, a query and a head at a time.
at::Tensor attend_by_definition(const at::Tensor& qkv, const Attention& options) {
  const auto heads = qkv.split(options.head_dim, 1);
  Tensors outputs;
  for (size_t document = 0; document + 1 < options.offsets.size(); ++document) {
    const int64_t first = options.offsets[document];
    const int64_t n = options.offsets[document + 1] - first;
    for (int64_t q = 0; q < n; ++q) {
      for (int64_t h = 0; h < options.heads; ++h) {
        const int64_t group = options.heads / options.kv_heads;
        const int64_t shared = h / group;
        const int64_t own = options.interleaved ? shared * (group + 2) + h % group : h;
        const int64_t key =
            options.interleaved ? shared * (group + 2) + group : options.heads + shared;
        const int64_t value = key + (options.interleaved ? 1 : options.kv_heads);
        const auto values = heads[value].narrow(0, first, q + 1);
        auto scores = heads[key].narrow(0, first, q + 1).mv(heads[own][first + q]) *
                      options.scale.value_or(1 / std::sqrt(options.head_dim));
        if (options.soft_cap > 0) scores = (scores / options.soft_cap).tanh() * options.soft_cap;
        const auto places = at::arange(q + 1);
        if (options.alibi_slopes.defined()) scores = scores + options.alibi_slopes[h] * places;
        if (options.window > 0) scores = scores.masked_fill(places <= q - options.window, -1e9);
        const auto weights = scores.softmax(0);
        const auto factors = at::ones({q + 1}) / (1 - options.dropout);
        const RandomKey stream = options.dropout_keys[document].fold(options.first_head + h);
        for (int64_t k = 0; k <= q; ++k) {
          if (stream.uniform(q * n + k) < options.dropout) factors[k] = 0;
        }
        outputs.push_back(values.t().mv(weights * factors));
      }
    }
  }
  return at::cat(outputs).view({qkv.size(0), -1});
}

TEST_CASE("the twin of attention matches its definition under autograd") {
  Batch batch({4, 2, 6, {0, 7, 7, 8, 13}}, at::kFloat, GENERATE(0.0F, 0.3F));
  if (GENERATE(false, true)) {
    batch.options.window = 3;
    batch.options.scale = 0.7;
    batch.options.interleaved = true;
    batch.use_alibi();
  }
  const auto qkv = batch.qkv.clone().requires_grad_();
  const auto output = attend_by_definition(qkv, batch.options);
  output.backward(batch.dy);

  const AttentionResult result = twin::attention(batch.qkv, batch.options);
  check_close(result.output, output.detach());
  check_close(twin::attention_backward(batch.dy, batch.qkv, result, batch.options), qkv.grad());
}

TEST_CASE("the twin of capped attention matches its definition, over several bands of queries") {
  Batch batch({.heads = 2, .kv_heads = 1, .head_dim = 4, .offsets = {0, 3, 273}, .soft_cap = 1.5F},
              at::kFloat, 0.3F);
  batch.options.window = GENERATE(0, 9);
  const auto qkv = batch.qkv.clone().requires_grad_();
  const auto output = attend_by_definition(qkv, batch.options);
  output.backward(batch.dy);

  const AttentionResult result = twin::attention(batch.qkv, batch.options);
  check_close(result.output, output.detach());
  check_close(twin::attention_backward(batch.dy, batch.qkv, result, batch.options), qkv.grad());
}

TEST_CASE("attention with a soft cap matches its twin") {
  const auto type = GENERATE(from_range(all_types));
  const auto [window, cap, dropout] =
      GENERATE(table<int64_t, float, float>({{0, 5, 0}, {0, 0.8F, 0.2F}, {50, 2, 0}}));
  CAPTURE(type, window, cap);
  Batch({.heads = 2,
         .kv_heads = 1,
         .head_dim = 12,
         .offsets = {0, 1, 30, 331},
         .window = window,
         .soft_cap = cap},
        type, dropout)
      .check();
}

TEST_CASE("attention matches its twin") {
  const auto type = GENERATE(from_range(all_types));
  // With one document and one KV head, three threads split the group.
  const auto [shape, dropout] = GENERATE(table<Attention, float>({
      {{2, 1, 8, {0}}, 0},
      {{1, 1, 2, {0, 1}}, 0},
      {{6, 2, 64, {0, 1, 1, 18, 82, 179}}, 0},
      {{2, 2, 7, {0, 33, 35}}, 0},
      {{2, 1, 80, {0, 277}}, 0},
      {{4, 2, 24, {0, 3, 104}}, 0.2F},
      {{3, 1, 8, {0, 300}}, 0.2F},
      {{1, 1, 16, {0, 5}}, 1},
      // So long that several blocks of queries go back together.
      {{1, 1, 8, {0, 1190}}, 0},
  }));
  CAPTURE(type, shape.heads, shape.head_dim, shape.offsets, dropout);
  Batch(shape, type, dropout).check();
}

TEST_CASE("attention with a window, ALiBi, a scale or interleaved heads matches its twin") {
  const auto type = GENERATE(from_range(all_types));
  // The long documents have whole blocks of keys behind the window.
  const auto [shape, has_alibi, dropout] = GENERATE(table<Attention, bool, float>({
      {{.heads = 2, .kv_heads = 1, .head_dim = 8, .offsets = {0, 3, 70}, .window = 1}, false, 0},
      {{.heads = 2, .kv_heads = 1, .head_dim = 8, .offsets = {0, 401}, .window = 50}, true, 0.2F},
      {{.heads = 1, .kv_heads = 1, .head_dim = 8, .offsets = {0, 420}, .window = 290}, false, 0},
      {{.heads = 1, .kv_heads = 1, .head_dim = 32, .offsets = {0, 1101}, .window = 310}, false, 0},
      {{.heads = 3, .kv_heads = 3, .head_dim = 7, .offsets = {0, 9, 150}, .interleaved = true},
       true,
       0},
      {{.heads = 6,
        .kv_heads = 2,
        .head_dim = 16,
        .offsets = {0, 61},
        .scale = 0.1,
        .interleaved = true},
       false,
       0},
  }));
  CAPTURE(type, shape.heads, shape.offsets, shape.window);
  Batch batch(shape, type, dropout);
  if (has_alibi) batch.use_alibi();
  batch.check();
}

TEST_CASE("idle queries change no other query's output, and no gradient") {
  const auto type = GENERATE(from_range(all_types));
  // With one document and one KV head, three threads split the group.
  auto shape = GENERATE(
      Attention{.heads = 4, .kv_heads = 2, .offsets = {0, 9, 70, 75}, .idle_queries = {0, 60, 5}},
      Attention{.heads = 2, .kv_heads = 1, .offsets = {0, 600}, .idle_queries = {7}},
      Attention{
          .heads = 2, .kv_heads = 1, .offsets = {0, 600}, .window = 50, .idle_queries = {301}});
  shape.head_dim = 12;
  CAPTURE(type, shape.idle_queries);
  const Batch batch(shape, type);
  const auto without_idle = [&](const at::Tensor& rows) {
    at::Tensor cleared = rows.clone();
    for (size_t i = 0; i < shape.idle_queries.size(); ++i) {
      cleared.narrow(0, shape.offsets[i], shape.idle_queries[i]).zero_();
    }
    return cleared;
  };
  Attention whole = shape;
  whole.idle_queries.clear();
  const AttentionResult saved = twin::attention(batch.qkv, whole);
  const auto run = [&](auto forward, auto backward, const Attention& options) -> Tensors {
    return {without_idle(forward(batch.qkv, options).output),
            backward(without_idle(batch.dy), batch.qkv, saved, options)};
  };
  const auto run_whole = [&] { return run(twin::attention, twin::attention_backward, whole); };
  check_against_twin([&] { return run(attention, attention_backward, shape); }, run_whole,
                     attention_roundings);
  const Tensors skipping = run(twin::attention, twin::attention_backward, shape);
  const Tensors expected = run_whole();
  check_close(skipping[0], expected[0], attention_roundings);
  check_close(skipping[1], expected[1], attention_roundings);
}

TEST_CASE("attention does not overflow on large scores") {
  const Batch batch({2, 1, 16, {0, 40}}, at::kFloat);
  // Eighths keep the scores exact; near 100, their rounding alone would move the weights.
  batch.qkv.mul_(8).round_().div_(8);
  batch.qkv.select(1, 0).fill_(25);
  batch.qkv.select(1, 16).fill_(-25);
  batch.qkv.select(1, 32).fill_(16);
  batch.check();
}

TEST_CASE("a NaN reaches its own document's results, and other documents are as if alone") {
  const auto type = GENERATE(from_range(all_types));
  const int64_t column = GENERATE(0, 16, 24);  // a query, a key, a value
  const Batch batch({2, 1, 8, {0, 9, 30, 37}}, type);
  batch.qkv[8][column] = NAN;
  batch.qkv[30][column] = INFINITY;
  const auto middle = [](const at::Tensor& x) { return x.narrow(0, 9, 21); };
  const Attention alone{2, 1, 8, {0, 21}};
  on_every_instruction_set([&] {
    const auto result = attention(batch.qkv, batch.options);
    const auto grad = attention_backward(batch.dy, batch.qkv, result, batch.options);
    CHECK(result.output[8].isnan().any().item<bool>());
    CHECK(grad[8].isnan().any().item<bool>());
    CHECK(!grad[30].isfinite().all().item<bool>());

    const auto expected = attention(middle(batch.qkv), alone);
    CHECK(middle(result.output).equal(expected.output));
    CHECK(middle(grad).equal(
        attention_backward(middle(batch.dy), middle(batch.qkv), expected, alone)));
  });
}

TEST_CASE("attention rejects options that do not describe its input") {
  const auto qkv = normal({5, 16}, at::kFloat, 1);
  CHECK_THROWS_WITH(attention(qkv, {2, 1, 8, {0, 5}}), ContainsSubstring("16 columns are not"));
  CHECK_THROWS_WITH(attention(qkv, {2, 1, 4, {0, 6}}), ContainsSubstring("to the 5 tokens"));
  CHECK_THROWS_WITH(attention(qkv, {2, 1, 4, {0, 7, 5}}), ContainsSubstring("must rise"));
  CHECK_THROWS_WITH(attention(qkv, {2, 1, 4, {0, 5}, 0.1F}), ContainsSubstring("0 dropout keys"));
  const Attention too_idle{
      .heads = 2, .kv_heads = 1, .head_dim = 4, .offsets = {0, 5}, .idle_queries = {6}};
  CHECK_THROWS_WITH(attention(qkv, too_idle), ContainsSubstring("at most its length"));
}

}  // namespace
}  // namespace xlaunch::kernels::test
