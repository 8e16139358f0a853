// An objective of its own takes one file: this one adds a preference loss, and trains with it.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/zeros.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "runtime/data/examples/examples_writer.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/objectives/next_token.h"
#include "runtime/train/courses/token_work.h"
#include "tests/support/scratch.h"
#include "tests/support/torch_check.h"

namespace xlaunch::test {

namespace {

constexpr double beta = 0.05;
// For each row: by how much a reference model prefers the first answer.
constexpr std::array reference_margins{3.0, -20.0, 11.0};

// DPO. Each row holds a preferred example and then a rejected one.
class Preference final : public Objective {
 public:
  int64_t terms(const TokenSource& /*examples*/, int64_t /*row*/) const override { return 1; }

  at::Tensor loss(const at::Tensor& log_probs, const TokenBatch& batch) const override {
    const at::Tensor by_token =
        log_probs.new_zeros(batch.ids.sizes()).index_copy(0, batch.predictors, log_probs);
    const auto of_example = [&](size_t example) {
      return by_token.slice(0, batch.offsets[example], batch.offsets[example + 1]).sum();
    };
    at::Tensor sum = log_probs.new_zeros({});
    for (size_t first = 0; first < batch.rows.size(); first += 2) {
      const at::Tensor margin = of_example(first) - of_example(first + 1);
      sum = sum - at::log_sigmoid(beta * (margin - reference_margins.at(batch.rows[first])));
    }
    return sum;
  }
};

// Next-token loss that does not tell its weights beforehand.
class NextTokenInTwoPasses final : public Objective {
 public:
  int64_t terms(const TokenSource& examples, int64_t row) const override {
    return NextToken().terms(examples, row);
  }
  at::Tensor loss(const at::Tensor& log_probs, const TokenBatch& batch) const override {
    return NextToken().loss(log_probs, batch);
  }
};

using Flags = std::map<std::string, std::string>;
using Gradients = std::map<std::string, at::Tensor>;

constexpr int64_t words = 53;
constexpr int64_t prompt_tokens = 2;
// By row. The second has more targets than one chunk of logits holds.
constexpr std::array<std::array<int64_t, 2>, 3> lengths{{{5, 9}, {150, 147}, {7, 4}}};

at::Tensor ids_of(size_t row, size_t example) {
  return at::arange(lengths.at(row).at(example))
      .square()
      .add(static_cast<int64_t>(7 * row + 19 * example))
      .remainder(words);
}

Examples write_pairs(const fs::path& path) {
  ExamplesWriter writer(path);
  for (size_t row = 0; row < lengths.size(); ++row) {
    const at::Tensor both = at::cat({ids_of(row, 0), ids_of(row, 1)}).to(at::kInt);
    const std::span<const int32_t> ids(both.const_data_ptr<int32_t>(), both.numel());
    std::vector<int32_t> labels(ids.begin(), ids.end());
    for (const int64_t start : {int64_t{0}, lengths.at(row)[0]}) {
      std::fill_n(labels.begin() + start, prompt_tokens, ignored_label);
      labels[start] = example_start_label;
    }
    writer.add(ids, labels, {});
  }
  writer.finish();
  return Examples(path);
}

JobSpec job_of(const Flags& flags) {
  JobSettings given;
  for (const auto& [name, text] : flags) given.set(name, {text, "the test"});
  return make_job_spec(given);
}

// A world of one opens no connection.
AgentOptions in_a_world_of_one() {
  const WorkerEnv alone{.world_size = 1,
                        .local_world_size = 1,
                        .node_count = 1,
                        .master_addr = "127.0.0.1",
                        .master_port = 1};
  for (const auto& [name, value] : alone.variables()) ::setenv(name.c_str(), value.c_str(), 1);
  return {};
}

// A small Llama on one rank, with the same weights each time.
struct Llama {
  Llama(const Flags& flags, const ShardPolicy& policy)
      : job(job_of(flags)),
        learner(agent, training_shape(config, job.adapter), {.policy = policy}, job) {
    const auto wave = [](int64_t count, int64_t phase) {
      return at::arange(count, at::kFloat).mul(1.7).add(phase).sin().mul(0.4);
    };
    learner.load_weights([&, phase = 0](const Slice& slice, const at::Tensor& values) mutable {
      values.copy_(wave(slice.count, ++phase));
    });
    for (FrozenUnit& unit : learner.frozen_units()) {
      for (const FrozenBlock& block : unit.layout().blocks) {
        unit.weights()
            .shard()
            .narrow(0, block.at, block.bytes)
            .view(scalar_type(policy.compute))
            .copy_(wave(block.slice.count, block.at));
      }
    }
  }

  // On one rank the whole buffers keep the gradient until the next update.
  Gradients gradients() const {
    Gradients all;
    for (const auto& [name, parameter] : learner.parameters().by_name) {
      if (parameter.grad.defined()) all[name] = parameter.grad.clone();
    }
    return all;
  }

  // In two micro-batches, at a learning rate of 0.
  Update update(const Objective& objective) {
    const TokenDealer dealer(model, objective, learner.mesh(), at::kCPU, /*shares_prefixes=*/false);
    const Work work = dealer.deal(examples, {2, 0, 1}, /*token_cap=*/300, std::nullopt);
    REQUIRE(work.micro_batches == 2);
    return learn(learner, work, 0).value_or(Update{});
  }

  Scratch scratch;
  Examples examples = write_pairs(scratch.path() / "pairs");
  ModelConfig config = read_model_config(scratch.write(
      "config.json",
      R"({"model_type": "llama", "vocab_size": 53, "num_hidden_layers": 2, "hidden_size": 16,
          "intermediate_size": 24, "num_attention_heads": 2, "rms_norm_eps": 1e-5})"));
  JobSpec job;
  Agent::Core agent{in_a_world_of_one()};
  Learner learner;
  LanguageModel model{config, learner.parameters()};
};

// The mean preference loss and its gradient, from one graph over whole logits: no stage is cut, and
// the final norm and the head are plain ATen.
std::pair<double, Gradients> by_autograd(const Llama& llama) {
  const Parameters& parameters = llama.learner.parameters();
  Gradients leaves;
  const auto leaf = [&](const std::string& name) {
    const at::Tensor value = parameters.by_name.at(name).value;
    return leaves.try_emplace(name, value.clone().requires_grad_()).first->second;
  };
  const auto log_prob = [&](const std::unique_ptr<Pass>& pass, const at::Tensor& ids) {
    at::Tensor x = pass->forward(0, {}).requires_grad_();
    for (size_t layer = 1; layer <= 2; ++layer) x = pass->forward(layer, x);
    x = x * (x.square().mean(1, true) + 1e-5).rsqrt() * leaf("model.norm.weight");
    at::Tensor logits = x.matmul(leaf("lm_head.weight").slice(0, 0, words).t());
    if (parameters.adapters.contains("lm_head")) {
      logits =
          logits +
          x.matmul(leaf("lm_head.lora_A.weight").t()).matmul(leaf("lm_head.lora_B.weight").t()) *
              parameters.adapters.at("lm_head").scale;
    }
    return logits.log_softmax(1)
        .slice(0, prompt_tokens - 1, -1)
        .gather(1, ids.slice(0, prompt_tokens).unsqueeze(1))
        .sum();
  };
  for (const auto& [name, parameter] : parameters.by_name) {
    if (parameter.grad.defined()) parameter.grad.zero_();
  }
  std::vector<std::unique_ptr<Pass>> passes;
  at::Tensor loss = at::zeros({});
  for (size_t row = 0; row < lengths.size(); ++row) {
    const auto of_example = [&](size_t example) {
      const at::Tensor ids = ids_of(row, example);
      passes.push_back(llama.model.pass({ids, at::arange(ids.numel()), {0, ids.numel()}}));
      return log_prob(passes.back(), ids);
    };
    const at::Tensor margin = of_example(0) - of_example(1) - reference_margins.at(row);
    loss = loss + (-beta * margin).exp().log1p() / static_cast<double>(lengths.size());
  }
  loss.backward();
  Gradients gradients = llama.gradients();
  for (const auto& [name, tensor] : leaves) {
    if (gradients.contains(name)) gradients[name] = tensor.grad();
  }
  return {loss.item<double>(), gradients};
}

const Flags adapted{{"lora_r", "3"}, {"lora_target_modules", "q_proj,v_proj,lm_head"}};

}  // namespace

TEST_CASE("A preference objective gets the gradients that autograd gives over whole logits") {
  const Flags flags = GENERATE(Flags{}, adapted);
  const bool recomputes = GENERATE(false, true);
  CAPTURE(flags.size(), recomputes);
  Llama llama(flags, {.recompute = recomputes});
  const auto [loss, expected] = by_autograd(llama);
  const Update update = llama.update(Preference());
  CHECK(update.applied);
  CHECK_THAT(update.loss, Catch::Matchers::WithinRel(loss, 1e-4));
  for (const auto& [name, actual] : llama.gradients()) {
    CAPTURE(name);
    const double largest = expected.at(name).abs().max().item<double>();
    CHECK(largest > 0);
    CHECK(actual.sub(expected.at(name)).abs().max().item<double>() < 1e-3 * largest);
  }
}

TEST_CASE("Weights that come after the scores give the same bits as weights known beforehand") {
  Flags flags = GENERATE(Flags{}, adapted);
  const DType compute = GENERATE(DType::fp32, DType::fp16);
  if (compute == DType::fp16) flags.insert({{"mixed_precision", "fp16"}, {"loss_scale", "256"}});
  CAPTURE(flags.size(), name_of(compute));
  Llama llama(flags, {.compute = compute});
  const Update fused = llama.update(NextToken());
  const Gradients expected = llama.gradients();
  const Update split = llama.update(NextTokenInTwoPasses());
  CHECK((fused.applied && split.applied));
  CHECK(split.loss == fused.loss);
  CHECK(split.grad_norm == fused.grad_norm);
  for (const auto& [name, actual] : llama.gradients()) CHECK(actual.equal(expected.at(name)));
}

TEST_CASE("A step needs the last micro-batch, and a backward pass needs an update") {
  using Catch::Matchers::ContainsSubstring;
  Llama llama({}, {});
  Learner& learner = llama.learner;
  std::optional<Tape> tape = learner.forward(std::make_unique<IdlePass>(), Need::both);
  CHECK_THROWS_WITH(learner.step(0, at::zeros({}, at::kDouble)),
                    ContainsSubstring("marked as the last"));
  CHECK_THROWS_WITH(learner.backward(std::move(tape).value(), at::zeros({0}), true),
                    ContainsSubstring("outside an update"));
}

}  // namespace xlaunch::test
