// Trains a classifier of three interleaved spirals: a LibTorch model of one's own, sharded.
//
//   xlaunch --num_processes 2 build/bin/spiral runs/spiral [strategy=zero3 ...]
//   torchrun --nproc-per-node 2 --no-python build/bin/spiral runs/spiral
//
// Run it again, on any number of ranks, and it goes on from its newest checkpoint.

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/stack.h>
#include <torch/nn/modules/linear.h>
#include <xlaunch/engine.h>

#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace {

constexpr int64_t classes = 3;
constexpr int64_t width = 50;
constexpr int64_t global_batch = 128;
constexpr int64_t total_steps = 200;

xlaunch::Stage dense(const std::string& name, int64_t inputs, int64_t outputs, bool is_last) {
  torch::nn::Linear layer(inputs, outputs);
  return {{{name + ".weight", layer->weight}, {name + ".bias", layer->bias}},
          [layer, is_last](const at::Tensor& x) mutable {
            return is_last ? layer(x) : layer(x).tanh();
          }};
}

// This rank's share of a step's points. They depend on the step alone, so the run is the same on
// any number of ranks and has no position in the data to save.
xlaunch::MicroBatch points_for(int64_t step, const xlaunch::Agent& agent) {
  const int64_t first = step * global_batch;
  const at::Tensor index =
      at::arange(first + agent.rank(), first + global_batch, agent.world_size());
  const at::Tensor label = index.remainder(classes);
  const at::Tensor radius = index.mul(389).remainder(1009).div(1009.0).add(0.1);
  const at::Tensor angle = radius.mul(5).add(label.mul(2 * M_PI / classes));
  return {.input = at::stack({radius.mul(angle.cos()), radius.mul(angle.sin())}, 1),
          .loss =
              [label](const at::Tensor& logits) {
                return at::cross_entropy_loss(logits, label, {}, at::Reduction::Sum);
              },
          .terms = index.numel()};
}

int train(xlaunch::Agent& agent, const std::string& folder,
          const std::map<std::string, std::string>& settings) {
  at::manual_seed(0);
  xlaunch::Engine engine(agent,
                         {dense("first", 2, width, false), dense("second", width, width, false),
                          dense("last", width, classes, true)},
                         settings);
  engine.resume(folder);

  while (engine.steps() < total_steps) {
    const xlaunch::Requests requests = agent.poll_requests();
    if (requests.save || requests.stop_signal != 0) engine.save(folder);
    if (requests.stop_signal != 0) return 128 + requests.stop_signal;

    const double learning_rate = 0.02 * (1 - static_cast<double>(engine.steps()) / total_steps);
    const auto result = engine.step({points_for(engine.steps(), agent)}, learning_rate);
    if (!result) continue;
    if (engine.steps() % 100 == 0) engine.save(folder);
    if (agent.rank() == 0 && engine.steps() % 20 == 0) {
      std::printf("step %ld loss %.6f grad_norm %.6f\n", engine.steps(), result->loss,
                  result->grad_norm);
    }
  }
  engine.export_weights(folder);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return xlaunch::run_worker([&](xlaunch::Agent& agent) {
    if (argc < 2) throw std::runtime_error("usage: spiral FOLDER [setting=value ...]");
    std::map<std::string, std::string> settings;
    for (const std::string& word : std::vector<std::string>(argv + 2, argv + argc)) {
      const size_t equals = word.find('=');
      settings[word.substr(0, equals)] = word.substr(equals + 1);
    }
    return train(agent, argv[1], settings);
  });
}
