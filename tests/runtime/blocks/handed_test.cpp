// Gemma 4 hands keys, values and per-layer inputs across stages. The oracle tests check its
// gradients one micro-batch at a time.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <catch2/generators/catch_generators.hpp>

#include "runtime/blocks/language_model.h"
#include "runtime/engine/stage_loop.h"
#include "tests/support/scratch.h"
#include "tests/support/torch_check.h"

namespace xlaunch::test {
namespace {

constexpr const char* sharing_gemma = R"({
    "model_type": "gemma4_text", "vocab_size": 23, "hidden_size": 8, "intermediate_size": 6,
    "num_hidden_layers": 4, "num_attention_heads": 2, "num_key_value_heads": 1,
    "global_head_dim": 8, "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 3,
    "vocab_size_per_layer_input": 23,
    "layer_types": ["full_attention", "full_attention", "full_attention", "full_attention"]})";

TokenBatch counting_example(int64_t length) {
  const at::Tensor ids = at::arange(length).mul(length).remainder(23);
  return {ids, at::arange(length), {0, length}, at::arange(length - 1), ids.slice(0, 1)};
}

// Of two micro-batches. If they overlap, both go forward before the first goes back.
at::Tensor gradient_of_two(const ShardPolicy& policy, bool overlap) {
  const Scratch scratch;
  const ModelConfig config = read_model_config(scratch.write("config.json", sharing_gemma));
  Mesh alone;
  Heartbeat heartbeat;
  StageLoop loop(decoder_shape(config), alone, policy, at::kCPU, heartbeat);
  for (Unit& unit : loop.units()) {
    unit.change_master([&](const at::Tensor& /*mirror*/) {
      for (const PlacedSlice& placed : unit.slices()) {
        const int64_t count = placed.slice.count;
        unit.master()
            .narrow(0, placed.at, count)
            .copy_(at::arange(count).mul(1.7).add(placed.at).sin());
      }
    });
  }
  const LanguageModel model(config, loop.parameters());
  const auto forward = [&](int64_t length) {
    return loop.forward(model.pass(counting_example(length)), Need::both).value();
  };
  const auto backward = [&](Tape tape, bool is_last) {
    const at::Tensor weights = tape.scores().cos();
    loop.backward(std::move(tape), weights, is_last);
  };

  loop.begin_update(0);
  std::optional<Tape> second;
  Tape first = forward(7);
  if (overlap) second.emplace(forward(5));
  backward(std::move(first), false);
  backward(second ? std::move(*second) : forward(5), true);

  std::vector<at::Tensor> gradients;
  for (const Unit& unit : loop.units()) gradients.push_back(unit.gradient());
  return at::cat(gradients);
}

TEST_CASE("tapes that are alive together each get back the gradients of what they handed on") {
  const bool is_transient = GENERATE(false, true);
  const ShardPolicy policy{.transient_gradients = is_transient,
                           .transient_weights = is_transient,
                           .recompute = true,
                           .recomputed_layers = GENERATE(int64_t{0}, 1, 2, 3, all_layers)};
  const at::Tensor expected = gradient_of_two({}, /*overlap=*/false);
  REQUIRE(expected.norm().item<double>() > 0.1);
  const at::Tensor error = gradient_of_two(policy, /*overlap=*/true).sub(expected);
  CHECK(error.norm().item<double>() < 1e-5 * expected.norm().item<double>());
}

}  // namespace
}  // namespace xlaunch::test
