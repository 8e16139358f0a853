#include <ATen/ops/arange.h>
#include <fmt/format.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "runtime/blocks/autograd.h"
#include "runtime/engine/host_link.h"
#include "runtime/engine/stage_loop.h"
#include "tests/runtime/engine/late_device.h"
#include "tests/support/torch_check.h"

namespace xlaunch::test {

namespace {

constexpr int64_t width = 256;
constexpr size_t stages = 5;

// The last stage shares the first one's weights.
std::string name_of_weight(size_t stage) {
  return fmt::format("w{}", stage % (stages - 1));
}

// Each stage multiplies by its weights, and the loss is the last product's sum.
class Product final : public Pass {
 public:
  explicit Product(const Parameters& parameters) : parameters_(parameters) {}

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    const Parameter& weight = parameters_.by_name.at(name_of_weight(stage));
    const at::Tensor input = x.defined() ? x.detach() : weight.value.new_ones({width});
    LateDevice::touch(weight.value);
    return with_backward(x, input.mul(weight.value), [&weight, input, stage](const at::Tensor& dy) {
      LateDevice::touch(weight.value);
      LateDevice::touch(weight.grad.add_(dy.mul(input)));
      return stage > 0 ? dy.mul(weight.value) : at::Tensor();
    });
  }

  at::Tensor score(const at::Tensor& x, const at::Tensor& /*weights*/) override {
    const at::Tensor sum = forward(stages - 1, x).sum();
    sum.backward();
    return sum.detach();
  }

 private:
  const Parameters& parameters_;
};

// Returns every master weight after three updates of two micro-batches.
std::vector<at::Tensor> train(const MeshShape& shape, const ShardPolicy& policy, bool is_slow) {
  ModelShape model;
  for (size_t stage = 0; stage < stages; ++stage) {
    const std::string name = name_of_weight(stage);
    if (stage + 1 < stages) model.units.push_back({{name, {{name, {width}}}}});
    model.stages.push_back({stage % (stages - 1)});
  }
  const auto links_of = [&](int64_t ranks) {
    return is_slow && ranks > 1 ? GroupLinks{{ranks}} : GroupLinks{};
  };
  Group replicate(0, shape.replicate, mirrored_peer(), nullptr, links_of(shape.replicate));
  Group shard(0, shape.shard, mirrored_peer(), nullptr, links_of(shape.shard));
  Mesh mesh(shape, 0, [&](const auto&, Axes axes) -> Group& {
    return axes == Axis::shard ? shard : replicate;
  });
  Heartbeat heartbeat;
  StageLoop loop(model, mesh, policy, at::kCPU, heartbeat);

  const auto change = [&](const std::function<void(const Unit&)>& of_master) {
    for (Unit& unit : loop.units()) {
      unit.change_master([&](const at::Tensor& mirror) {
        of_master(unit);
        if (mirror.defined()) mirror.copy_(unit.master());
      });
    }
  };
  change([drawn = 0](const Unit& unit) mutable {
    unit.master().copy_(at::arange(unit.master().numel(), at::kFloat).add(++drawn).sin().add(0.1));
  });
  for (int64_t step = 1; step <= 3; ++step) {
    loop.begin_update(step);
    for (const bool is_last : {false, true}) {
      auto tape = loop.forward(std::make_unique<Product>(loop.parameters()), Need::gradients);
      REQUIRE((tape && loop.backward(std::move(*tape), {}, is_last)));
    }
    change([](const Unit& unit) { unit.master().sub_(unit.gradient(), 0.01); });
  }
  std::vector<at::Tensor> masters;
  for (const Unit& unit : loop.units()) masters.push_back(unit.master());
  return masters;
}

}  // namespace

TEST_CASE("Training waits for every copy and collective, however late they complete") {
  const auto strategy = GENERATE(Strategy::zero1, Strategy::zero2, Strategy::zero3);
  const int64_t replicate = GENERATE(1, 2);
  const int64_t shard = GENERATE(1, 2);
  const bool offloads_optimizer = GENERATE(false, true);
  const bool offloads_weights = GENERATE(false, true);
  const auto compute = GENERATE(DType::fp32, DType::bf16);
  const bool is_slow = GENERATE(false, true);
  if (offloads_weights && strategy != Strategy::zero3) return;
  const Layout layout = make_layout({.replicate = replicate,
                                     .shard = shard,
                                     .offload_optimizer = offloads_optimizer,
                                     .offload_param = offloads_weights},
                                    strategy, compute, replicate * shard);
  CAPTURE(describe(layout), replicate, shard, name_of(compute), is_slow);

  const std::vector<at::Tensor> expected = train(layout.mesh, layout.policy, is_slow);
  const LateDevice device;
  const std::vector<at::Tensor> actual = train(layout.mesh, layout.policy, is_slow);
  for (size_t i = 0; i < expected.size(); ++i) CHECK(actual[i].equal(expected[i]));
  CHECK(device.races() == 0);
  CHECK(device.unfinished() == 0);
  CHECK((device.queued() > 0) == (replicate * shard > 1 || offloads_optimizer || offloads_weights));
}

TEST_CASE("Offloaded activations come back whole, however late their copies complete") {
  const auto strategy = GENERATE(Strategy::zero1, Strategy::zero3);
  LayoutSpec spec{.offload_param = strategy == Strategy::zero3,
                  .recompute = true,
                  .recomputed_layers = GENERATE(int64_t{1}, all_layers)};
  const Layout plain = make_layout(spec, strategy, DType::bf16, 1);
  spec.offload_activations = true;
  const Layout layout = make_layout(spec, strategy, DType::bf16, 1);

  const std::vector<at::Tensor> expected = train(plain.mesh, plain.policy, false);
  const std::vector<at::Tensor> by_disk = train(layout.mesh, layout.policy, false);
  const LateDevice device;
  const std::vector<at::Tensor> by_host = train(layout.mesh, layout.policy, false);
  for (size_t i = 0; i < expected.size(); ++i) {
    CHECK(by_disk[i].equal(expected[i]));
    CHECK(by_host[i].equal(expected[i]));
  }
  CHECK(device.races() == 0);
  CHECK(device.unfinished() == 0);
  CHECK(device.queued() > 0);
}

TEST_CASE("A host link never reuses a buffer that is still travelling") {
  const int64_t count = GENERATE(0, 1, 10, 11, 20, 57);
  const at::Tensor values = at::arange(1, count + 1, at::kFloat);
  const at::Tensor on_device = values.mul(0);
  const at::Tensor back = values.clone();
  const LateDevice device;
  HostLink link(at::kCPU, 10 * sizeof(float));

  LateDevice::touch(on_device);
  const c10::Event arrived = link.upload(on_device, back, link.mark());
  CHECK((count == 0 || !on_device.equal(values)));
  link.await(arrived);
  CHECK(on_device.equal(values));

  LateDevice::touch(on_device.mul_(3));
  link.download(back, on_device, /*adds=*/true, link.mark());
  CHECK(back.equal(values.mul(4)));
  link.download(back, on_device, /*adds=*/false, link.mark());
  CHECK(back.equal(values.mul(3)));
  CHECK(device.races() == 0);
  CHECK(device.unfinished() == 0);
}

TEST_CASE("The late device notices a copy that starts before its source is ready") {
  const at::Tensor values = at::arange(5, at::kFloat);
  const LateDevice device;
  HostLink link(at::kCPU);
  const c10::Event too_early = link.mark();
  LateDevice::touch(values);
  link.download(values.clone(), values, /*adds=*/false, too_early);
  CHECK(device.races() == 1);
}

}  // namespace xlaunch::test
