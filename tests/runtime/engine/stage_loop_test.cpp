// Ranks are threads here, and the oracle is autograd over all ranks' rows at once.

#include "runtime/engine/stage_loop.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "runtime/blocks/autograd.h"
#include "tests/runtime/comm/ranks.h"
#include "tests/support/torch_check.h"

namespace xlaunch::test {

namespace {

using Catch::Matchers::ContainsSubstring;
using RowCounts = std::vector<int64_t>;

constexpr int64_t columns = 300;
constexpr size_t links = 3;

at::Tensor ripple(int64_t count, int64_t phase) {
  return at::arange(count, at::kFloat).mul(0.7).add(phase).sin();
}

at::Tensor rows_of(int64_t count, int64_t phase) {
  return ripple(count * columns, phase).view({count, columns});
}

ModelShape chain(const Sharding& of_middle = {}) {
  ModelShape model;
  for (size_t stage = 0; stage < links; ++stage) {
    const std::string name = std::to_string(stage);
    model.units.push_back({{.name = name,
                            .tensors = {{name, {columns}}},
                            .sharding = stage == 1 ? of_middle : Sharding()}});
    model.stages.push_back({stage});
  }
  return model;
}

void fill_weights(StageLoop& loop) {
  for (Unit& unit : loop.units()) {
    unit.change_master([&](const at::Tensor& /*mirror*/) {
      for (const PlacedSlice& placed : unit.slices()) {
        const Slice& slice = placed.slice;
        unit.master()
            .narrow(0, placed.at, slice.count)
            .copy_(ripple(columns, std::stoi(slice.name)).narrow(0, slice.first, slice.count));
      }
    });
  }
}

// Each stage multiplies by its weights, and a row's score is its sum. As a layer of experts would,
// the middle stage has other ranks do that: every rank lends each peer a share of its rows.
class Routed final : public Pass {
 public:
  Routed(const Parameters& parameters, Group& group, const RowCounts& rows_by_rank, at::Tensor rows)
      : parameters_(parameters), group_(group), rows_(std::move(rows)) {
    const auto share = [&](int64_t from, int64_t to) {
      return (rows_by_rank[from] + group.size() - 1 - to) / group.size();
    };
    for (int64_t peer = 0; peer < group.size(); ++peer) {
      lent_.push_back(share(group.rank(), peer));
      served_.push_back(share(peer, group.rank()));
    }
  }

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    if (stage == 0) return multiply(0, rows_.detach().requires_grad_());
    return route(multiply(1, route(x, lent_, served_)), served_, lent_);
  }

  at::Tensor score(const at::Tensor& x, const at::Tensor& weights) override {
    const at::Tensor scores = multiply(2, x).sum(1);
    if (weights.defined()) scores.backward(weights);
    return scores.detach();
  }

 private:
  at::Tensor multiply(size_t stage, const at::Tensor& x) const {
    const Parameter& weight = parameters_.by_name.at(std::to_string(stage));
    const at::Tensor input = x.detach();
    return with_backward(x, input.mul(weight.value), [&weight, input](const at::Tensor& dy) {
      weight.grad.add_(dy.mul(input).sum(0));
      return dy.mul(weight.value);
    });
  }

  at::Tensor exchange(const at::Tensor& sent, const RowCounts& out, const RowCounts& in) const {
    at::Tensor arrived = sent.new_empty({std::reduce(in.begin(), in.end()), columns});
    group_.all_to_all(arrived, in, sent, out).wait();
    return arrived;
  }

  at::Tensor route(const at::Tensor& x, const RowCounts& out, const RowCounts& in) const {
    return with_backward(x, exchange(x.detach(), out, in),
                         [=, this](const at::Tensor& dy) { return exchange(dy, in, out); });
  }

  const Parameters& parameters_;
  Group& group_;
  at::Tensor rows_;
  RowCounts lent_;
  RowCounts served_;
};

// One rank with a chain of its own.
struct Lone {
  Lone() {
    fill_weights(loop);
    loop.begin_update(1);
  }
  Tape forward(Need need) {
    return loop
        .forward(std::make_unique<Routed>(loop.parameters(), mesh.group(data_axes), RowCounts{2},
                                          rows_of(2, 0)),
                 need)
        .value();
  }
  void backward(Tape tape, bool is_last) { loop.backward(std::move(tape), ripple(2, 1), is_last); }

  Mesh mesh;
  Heartbeat heartbeat;
  StageLoop loop{chain(), mesh, {}, at::kCPU, heartbeat};
};

}  // namespace

TEST_CASE(
    "A rank without rows serves a stage's all-to-all, with two tapes alive, on any sharding") {
  const auto strategy = GENERATE(Strategy::zero1, Strategy::zero3);
  const bool recomputes = strategy == Strategy::zero3 && GENERATE(false, true);
  const int which = GENERATE(0, 1, 2);
  const Sharding sharding =
      std::array{Sharding(), Sharding{data_axes, {}}, Sharding{{}, data_axes}}.at(which);
  const Layout layout =
      make_layout({.replicate = 2, .shard = 2, .recompute = recomputes}, strategy, DType::fp32, 4);
  CAPTURE(describe(layout), which);
  // By micro-batch and rank. Rank 1 never has any, and in the second nobody lends any to rank 3.
  const std::array<RowCounts, 2> counts{{{5, 0, 2, 7}, {3, 0, 0, 1}}};

  // A rank's loss is a * a + a * b, where a and b are the sums of its two micro-batches' scores.
  std::vector<at::Tensor> leaves;
  leaves.reserve(links);
  for (int64_t stage = 0; stage < int64_t{links}; ++stage) {
    leaves.push_back(ripple(columns, stage).requires_grad_());
  }
  for (int64_t rank = 0; rank < 4; ++rank) {
    const auto total = [&](size_t batch) {
      return (rows_of(counts.at(batch)[rank], rank + batch) * leaves[0] * leaves[1] * leaves[2])
          .sum();
    };
    (total(0).square() + total(0) * total(1)).backward();
  }

  const auto compared = on_all_ranks(
      [&](Network& network, Group& world) {
        const int64_t rank = world.rank();
        std::deque<Group> groups;
        Mesh mesh(layout.mesh, rank, [&](const std::vector<int64_t>& ranks, Axes axes) -> Group& {
          const auto own = static_cast<int>(layout.mesh.index(axes, rank));
          const auto size = static_cast<int>(ranks.size());
          const std::string name = fmt::format("{}/{}", groups.size(), ranks.front());
          return groups.emplace_back(own, size, network.connect(name, own, size), nullptr);
        });
        Heartbeat heartbeat;
        StageLoop loop(chain(sharding), mesh, layout.policy, at::kCPU, heartbeat);
        fill_weights(loop);
        loop.begin_update(1);
        const auto forward = [&](size_t batch) {
          const RowCounts& rows = counts.at(batch);
          return loop
              .forward(std::make_unique<Routed>(loop.parameters(), mesh.group(data_axes), rows,
                                                rows_of(rows[rank], rank + batch)),
                       Need::both)
              .value();
        };
        Tape first = forward(0);
        Tape second = forward(1);
        const at::Tensor of_first =
            (first.scores().sum() * 2 + second.scores().sum()).expand_as(first.scores());
        const at::Tensor of_second = first.scores().sum().expand_as(second.scores());
        loop.backward(std::move(first), of_first, /*is_last_micro_batch=*/false);
        loop.backward(std::move(second), of_second, /*is_last_micro_batch=*/true);

        int64_t elements = 0;
        for (const Unit& unit : loop.units()) {
          for (const PlacedSlice& placed : unit.slices()) {
            const Slice& slice = placed.slice;
            const at::Tensor whole = leaves[std::stoi(slice.name)].grad();
            const bool agrees = unit.gradient()
                                    .narrow(0, placed.at, slice.count)
                                    .allclose(whole.narrow(0, slice.first, slice.count), 0,
                                              1e-4 * whole.abs().max().item<double>());
            if (!agrees) fail("rank {} has a wrong gradient for stage {}", rank, slice.name);
            if (unit.replicas().rank() == 0) elements += slice.count;
          }
        }
        world.barrier();
        return elements;
      },
      4);
  CHECK(std::reduce(compared.begin(), compared.end()) == int64_t{links} * columns);
}

TEST_CASE("The walks leave autograd's modes as they found them") {
  const bool records = GENERATE(false, true);
  const c10::AutoGradMode mode(records);
  const auto is_unchanged = [&] {
    return c10::GradMode::is_enabled() == records &&
           c10::AutogradState::get_tls_state().get_multithreading_enabled();
  };
  Lone lone;
  CHECK(!lone.forward(Need::scores).scores().requires_grad());
  CHECK(is_unchanged());
  Tape tape = lone.forward(Need::both);
  CHECK(is_unchanged());
  lone.backward(std::move(tape), /*is_last=*/true);
  CHECK(is_unchanged());
  CHECK(lone.loop.units().front().gradient().any().item<bool>());
}

TEST_CASE("A tape goes back only within its own update") {
  static_assert(!std::is_copy_constructible_v<Tape>);
  Lone lone;
  CHECK_THROWS_WITH(lone.backward(lone.forward(Need::scores), false),
                    ContainsSubstring("for scores alone"));
  Tape late = lone.forward(Need::both);
  Tape outdated = lone.forward(Need::both);
  lone.backward(lone.forward(Need::gradients), /*is_last=*/true);
  CHECK_THROWS_WITH(lone.backward(std::move(late), false), ContainsSubstring("gone back already"));
  CHECK_THROWS_WITH(lone.forward(Need::both), ContainsSubstring("call step() first"));
  lone.loop.begin_update(2);
  CHECK_THROWS_WITH(lone.backward(std::move(outdated), false),
                    ContainsSubstring("gone back already"));
}

}  // namespace xlaunch::test
