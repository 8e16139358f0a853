// Ranks are threads here; tests/e2e/train runs them as processes.

#include "runtime/comm/group.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <c10/core/InferenceMode.h>
#include <sys/resource.h>

#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>

#include "env/base/error.h"
#include "runtime/comm/first_transfer.h"
#include "runtime/comm/gradient_sum.h"
#include "runtime/comm/network.h"
#include "runtime/comm/segment.h"
#include "runtime/comm/shared_memory.h"
#include "runtime/comm/stop_vote.h"
#include "tests/runtime/comm/ranks.h"
#include "tests/runtime/comm/store_backend.h"
#include "tests/support/torch_check.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

constexpr int ranks = 3;

std::unique_ptr<Transport> connect(std::string_view kind, Network& network, Group& gloo) {
  const auto rank = static_cast<int>(gloo.rank());
  if (kind == "shared memory") return connect_shared_memory(gloo, 60s, Copier::caller);
  if (kind == "in the background") return connect_shared_memory(gloo, 60s, Copier::background);
  if (kind == "gloo") return network.connect("second", rank, ranks);
  return network.connect("second", rank, ranks, [](const auto& store, int own, int size, auto) {
    return c10::make_intrusive<StoreBackend>(store, own, size);
  });
}

}  // namespace

TEST_CASE("gradients that travel in 16 bits are summed in fp32, on any arrangement of nodes") {
  constexpr int size = 8;
  using Rounds = std::vector<int64_t>;
  const Rounds rounds = GENERATE(Rounds{8}, Rounds{2, 4}, Rounds{4, 2}, Rounds{2, 2, 2});
  const auto into = GENERATE(GradientSum::Into::own_part, GradientSum::Into::whole_buffer);
  CAPTURE(rounds, into);
  // Each term and each round's sum is exact in bf16, and every element is its own. Added in bf16,
  // 256 + 1 would lose the 1 before the 256 had cancelled.
  const at::Tensor base = at::arange(size * 10).sub(40).to(at::kFloat).exp2();
  const auto terms = rounds.front() == 2
                         ? std::array<float, size>{255, 1, -1, 1, -256, 2, 0, 1}
                         : std::array<float, size>{256, 1, -256, 0, 256, 1, 1, -256};
  const auto sums = on_all_ranks(
      [&](Network& network, Group& gloo) {
        const auto rank = static_cast<int>(gloo.rank());
        Group group(rank, size, network.connect("slow", rank, size), nullptr, {rounds});
        at::Tensor buffer = base.mul(terms.at(rank));
        GradientSum sum(group, buffer, into, /*may_narrow=*/true);
        while (!sum.is_in_last_round()) sum.advance();
        sum.advance();
        return buffer;
      },
      size);
  for (int rank = 0; rank < size; ++rank) {
    const auto wanted = [&](const at::Tensor& all) {
      return into == GradientSum::Into::own_part ? all.chunk(size)[rank] : all;
    };
    CHECK(wanted(sums[rank]).equal(wanted(base.mul(3))));
  }
}

TEST_CASE("the first transfer over slow links also goes from each rank to every other") {
  const auto arrived = on_all_ranks([](Network& network, Group& gloo) {
    const auto rank = static_cast<int>(gloo.rank());
    Group group(rank, ranks, network.connect("slow", rank, ranks), nullptr, {{ranks}});
    return static_cast<int>(first_transfer_arrives(group, at::kCPU, 60s, [] {}));
  });
  CHECK(arrived == std::vector<int>(ranks, 1));
}

TEST_CASE("every transport gives the same collectives") {
  const std::string_view kind =
      GENERATE("gloo", "shared memory", "in the background", "plugged in");
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  CAPTURE(kind, type);
  const auto agreed = on_all_ranks([&](Network& network, Group& gloo) {
    Group group(gloo.rank(), ranks, connect(kind, network, gloo), nullptr);
    bool agrees = true;
    // The larger takes several rounds of shared memory. Sums stay exact in bf16.
    for (const int64_t share : {1, 300'007}) {
      const at::Tensor base = at::arange(ranks * share).remainder(31).to(type);
      const auto own = [&] { return base.mul(group.rank() + 1); };

      const at::Tensor reduced = own().slice(0, 1);
      group.all_reduce(reduced).wait();
      const at::Tensor scattered = own();
      group.reduce_scatter(scattered).wait();
      const at::Tensor gathered = own();
      group.own_part(gathered).copy_(group.own_part(base));
      group.all_gather(gathered).wait();
      agrees = agrees && reduced.equal(base.slice(0, 1).mul(6)) &&
               group.own_part(scattered).equal(group.own_part(base).mul(6)) && gathered.equal(base);
    }
    return static_cast<int>(agrees);
  });
  CHECK(agreed == std::vector<int>(ranks, 1));
}

TEST_CASE("every transport gives the same all-to-all, however uneven its counts") {
  const std::string_view kind = GENERATE("gloo", "shared memory", "in the background");
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  CAPTURE(kind, type);
  // Rows by sender and receiver. In turn: all differ; rank 1 is idle; nothing travels; and one pair
  // alone needs several rounds of shared memory.
  using Table = std::array<std::array<int64_t, ranks>, ranks>;
  const std::array tables{Table{{{1, 2, 3}, {4, 0, 6}, {0, 8, 9}}},
                          Table{{{2, 0, 5}, {0, 0, 0}, {1, 0, 0}}}, Table{},
                          Table{{{0, 1, 0}, {1, 1, 200'003}, {0, 2, 0}}}};
  const auto agreed = on_all_ranks([&](Network& network, Group& gloo) {
    Group group(gloo.rank(), ranks, connect(kind, network, gloo), nullptr);
    const int64_t own = group.rank();
    bool agrees = true;
    for (const Table& rows : tables) {
      const auto parcel = [&](int64_t from, int64_t to) {
        const int64_t count = rows.at(from).at(to);
        return at::arange(count * 3)
            .remainder(23)
            .add((from * ranks + to) * 23)
            .to(type)
            .view({count, 3});
      };
      const at::Tensor sent = at::cat({parcel(own, 0), parcel(own, 1), parcel(own, 2)});
      const at::Tensor expected = at::cat({parcel(0, own), parcel(1, own), parcel(2, own)});
      const at::Tensor arrived = expected.mul(0).sub(1);
      group
          .all_to_all(arrived, {rows[0].at(own), rows[1].at(own), rows[2].at(own)}, sent,
                      {rows.at(own).begin(), rows.at(own).end()})
          .wait();
      agrees = agrees && arrived.equal(expected);
    }
    return static_cast<int>(agrees);
  });
  CHECK(agreed == std::vector<int>(ranks, 1));
}

TEST_CASE("an all-to-all in a group of one is a copy, and wrong counts are named") {
  Group alone;
  const at::Tensor sent = at::arange(1, 5);
  const at::Tensor arrived = sent.mul(0);
  alone.all_to_all(arrived, {4}, sent, {4}).wait();
  CHECK(arrived.equal(sent));
  CHECK_THROWS_WITH(alone.all_to_all(arrived, {4}, sent, {3}),
                    "all-to-all: the counts [3] do not divide 4 rows among 1 ranks");
  CHECK_THROWS_WITH(alone.all_to_all(arrived.slice(0, 1), {3}, sent, {4}),
                    "all-to-all: rank 0 sends itself 4 elements but expects 3");
}

TEST_CASE("a rank begins collectives in the background before its peers do") {
  const auto sums = on_all_ranks([](Network& network, Group& gloo) {
    Group group(gloo.rank(), ranks, connect("in the background", network, gloo), nullptr);
    // Its tensors refuse to be changed by a thread in another mode.
    const c10::InferenceMode mode;
    const at::Tensor first = at::arange(ranks, at::kFloat);
    const at::Tensor second = first.mul(10);
    if (group.rank() != 0) gloo.barrier();
    Pending earlier = group.all_reduce(first);
    Pending later = group.all_reduce(second);
    if (group.rank() == 0) gloo.barrier();
    later.wait();
    earlier.wait();
    return std::pair(first.sum().item<float>(), second.sum().item<float>());
  });
  CHECK(sums == std::vector(ranks, std::pair(9.0F, 90.0F)));
}

TEST_CASE("a rank that fails leaves its collectives in the background, and its peers notice") {
  const auto messages = on_all_ranks([](Network& network, Group& gloo) -> std::string {
    try {
      Group group(gloo.rank(), ranks, connect("in the background", network, gloo), nullptr);
      const at::Tensor buffer = at::arange(ranks, at::kFloat);
      // Rank 2 never joins in, and outlasts the others.
      if (group.rank() == 2) {
        gloo.barrier();
        return "absent";
      }
      Pending first = group.all_reduce(buffer);
      Pending second = group.all_gather(buffer);
      if (group.rank() == 0) fail("its own error");
      second.wait();
      return "nothing";
    } catch (const std::exception& error) {
      gloo.barrier();
      return error.what();
    }
  });
  CHECK(messages == std::vector<std::string>{
                        "its own error", "a peer ended in the middle of a collective", "absent"});
}

TEST_CASE("ranks stop at one stage, whichever of them wants to and however late") {
  const int64_t wanted_from = GENERATE(0, 1, 2, 9, 200);
  const auto stages = on_all_ranks([&](Network&, Group& group) {
    StopVote vote(group);
    int64_t stage = 0;
    while (!vote.says_stop(group.rank() == wanted_from % ranks && stage >= wanted_from)) ++stage;
    return stage;
  });
  CHECK(stages == std::vector(ranks, stages[0]));
  CHECK(stages[0] >= wanted_from);
  CHECK(stages[0] <= wanted_from + 65);
}

TEST_CASE("one rank's refusal is thrown on all") {
  const auto messages = on_all_ranks([](Network&, Group& group) -> std::string {
    try {
      group.together([&]() -> std::string {
        if (group.rank() > 0) refuse("rank {} objects", group.rank());
        return "";
      });
    } catch (const Refusal& refusal) {
      return refusal.what();
    }
    return "nothing";
  });
  CHECK(messages == std::vector<std::string>(ranks, "rank 1 objects"));
}

TEST_CASE("every rank does without shared memory if there is no room for it") {
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{.rlim_cur = 1 << 20, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(::setrlimit(RLIMIT_FSIZE, &small) == 0);
  const auto transports = on_all_ranks([](Network&, Group& gloo) {
    return connect_shared_memory(gloo, 60s, Copier::caller) ? "shared" : "none";
  });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  for (const std::string_view transport : transports) CHECK(transport == "none");
}

TEST_CASE("a wait in shared memory ends when a peer dies or stalls") {
  const auto first = Segment::create({.rank = 0, .size = 2, .bytes = 64, .timeout = 100ms});
  auto second = Segment::attach(first->address(), {.rank = 1, .size = 2, .bytes = 64});
  SECTION("dies") {
    second.reset();
    CHECK_THROWS_WITH(first->meet(), ContainsSubstring("a peer ended"));
  }
  SECTION("stalls") {
    CHECK_THROWS_WITH(first->meet(), ContainsSubstring("raise --ddp_timeout"));
  }
}

}  // namespace xlaunch
