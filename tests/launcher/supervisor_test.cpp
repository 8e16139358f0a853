#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>

#include "tests/launcher/simulation.h"

namespace xlaunch::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Fate = Simulation::Fate;
using Machine = Simulation::Machine;

Fate succeed(int /*attempt*/, int /*rank*/) {
  return {};
}

Fate random_fate(std::mt19937_64& random) {
  const auto one_in = [&](uint64_t odds) { return random() % odds == 0; };
  return {.lifetime = Seconds(static_cast<double>(random() % 60000) / 1000),
          .status = one_in(8)    ? static_cast<int>(1 + random() % 3)
                    : one_in(60) ? 143
                                 : 0,
          .message = one_in(2) ? "bad" : "",
          .caused_by_peer = one_in(3),
          .hangs = one_in(25),
          .goes_quiet = one_in(25),
          .ignores_sigterm = one_in(6),
          .leaves_stray = one_in(6),
          .step = static_cast<int64_t>(random() % 4)};
}

TEST_CASE("whatever happens, attempts never overlap and every node finishes once") {
  int restarted = 0;
  int succeeded = 0;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const auto below = [&](uint64_t limit) { return static_cast<int>(random() % limit); };
    const auto sometime = [&] { return Seconds(below(90000) / 1000.0); };
    const int min_nodes = 1 + below(3);
    Simulation simulation(seed,
                          {.min_nodes = min_nodes,
                           .max_nodes = min_nodes + below(3),
                           .max_restarts = below(4),
                           .native = below(2) == 0},
                          [&](int, int) { return random_fate(random); });
    for (int count = min_nodes + below(3); count > 0; --count) {
      const Seconds arrival = below(4) == 0 ? sometime() : Seconds(0);
      Machine& machine = simulation.join(arrival, 1 + below(3));
      if (below(8) == 0) simulation.kill(arrival + sometime(), machine);
      for (int signals = below(8) == 0 ? 1 + below(2) : 0; signals > 0; --signals) {
        simulation.interrupt(arrival + sometime(), machine, below(2) == 0 ? SIGINT : SIGTERM);
      }
    }
    for (int count = below(3); count > 0; --count) simulation.change_leader(sometime());
    simulation.run();
    restarted += simulation.job().attempt > 0 ? 1 : 0;
    succeeded += simulation.job().status == 0 ? 1 : 0;
  }
  CHECK(restarted > 300);
  CHECK(succeeded > 300);
}

TEST_CASE("the root cause is kept even when the ranks that it broke exit first") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const int culprit = static_cast<int>(random() % 6);
    Simulation simulation(
        seed, {.min_nodes = 3, .max_nodes = 3, .native = seed % 2 == 0}, [&](int, int rank) {
          const Seconds lifetime(10 + static_cast<double>(random() % 500) / 1000);
          if (rank == culprit) return Fate{.lifetime = lifetime, .status = 42, .message = "bad"};
          return Fate{
              .lifetime = lifetime, .status = 1, .message = "reset", .caused_by_peer = true};
        });
    const std::vector<Machine*> machines = {&simulation.join({}, 1), &simulation.join({}, 2),
                                            &simulation.join({}, 3)};
    simulation.run();
    REQUIRE(simulation.job().failure->rank == culprit);
    for (const Machine* machine : machines) REQUIRE(machine->status == 42);
  }
}

TEST_CASE("nodes share one restart budget, and the back-off begins at zero and doubles") {
  Simulation simulation(
      1, {.min_nodes = 2, .max_nodes = 2, .max_restarts = 4}, [](int attempt, int rank) {
        return rank == attempt % 2 ? Fate{.lifetime = Seconds(1), .status = 5} : Fate{};
      });
  const Machine& first = simulation.join({}, 1);
  const Machine& second = simulation.join({}, 1);
  simulation.run();
  CHECK(first.attempts == std::vector{0, 1, 2, 3, 4});
  CHECK(second.attempts == first.attempts);
  CHECK(second.status == 5);
  CHECK_THAT(simulation.notices(), ContainsSubstring("restart 1 of 4\n") &&
                                       ContainsSubstring("restart 2 of 4 in 0.1 s") &&
                                       ContainsSubstring("giving up after 4 restart(s)"));
  CHECK(simulation.starts()[4] - simulation.starts()[3] >= Seconds(1 + 0.4));
}

TEST_CASE("a native job restarts only while there is hope") {
  const auto attempts = [](const Simulation::Fates& fates) {
    Simulation simulation(1, {.max_restarts = 3, .native = true}, fates);
    const Machine& machine = simulation.join({}, 1);
    simulation.run();
    return machine.attempts.size();
  };
  CHECK(attempts([](int, int) { return Fate{.status = 2, .message = "no such file"}; }) == 1);
  CHECK(attempts([](int, int) { return Fate{.status = 1, .message = "NaN", .step = 7}; }) == 2);
  CHECK(attempts([](int attempt, int) {
          return Fate{.status = 1, .message = "NaN", .step = attempt};
        }) == 4);
  CHECK(attempts([](int attempt, int) {
          return Fate{.status = 1, .message = std::to_string(attempt)};
        }) == 4);
  CHECK(attempts([](int, int) { return Fate{.status = 128 + SIGTERM}; }) == 1);
}

TEST_CASE("a spare takes a lost node's place, and the others keep their ranks") {
  Simulation simulation(1, {.min_nodes = 3, .max_nodes = 3}, succeed);
  const Machine& first = simulation.join({}, 2);
  Machine& second = simulation.join({}, 2);
  const Machine& third = simulation.join({}, 2);
  const Machine& spare = simulation.join(Seconds(5), 2);
  simulation.kill(Seconds(10), second);
  simulation.run();
  CHECK(spare.attempts == std::vector{1});
  CHECK(std::vector{first.placement.first_rank, spare.placement.first_rank,
                    third.placement.first_rank} == std::vector{0, 2, 4});
  CHECK(simulation.job().restarts == 0);
  CHECK(spare.status == 0);
}

TEST_CASE("a signal to one node ends a fixed job, and only shrinks an elastic one") {
  for (const int min_nodes : {2, 1}) {
    Simulation simulation(1, {.min_nodes = min_nodes, .max_nodes = 2, .max_restarts = 3}, succeed);
    const Machine& other = simulation.join({}, 1);
    Machine& signalled = simulation.join({}, 1);
    simulation.interrupt(Seconds(10), signalled, SIGTERM);
    simulation.run();
    CHECK(signalled.status == 143);
    CHECK(other.status == (min_nodes == 2 ? 143 : 0));
    CHECK(other.attempts.size() == (min_nodes == 2 ? 1 : 2));
  }
}

TEST_CASE("a job that never gathers says who is missing, and gives up") {
  Simulation simulation(1, {.min_nodes = 6, .max_nodes = 6, .fixed_ranks = true}, succeed);
  const Machine& first = simulation.join({}, 1, 0);
  simulation.join({}, 1, 4);
  simulation.run();
  CHECK(first.status == 1);
  CHECK_THAT(simulation.notices(),
             ContainsSubstring("waiting for node ranks 1-3, 5 of 6 nodes; 2 here (node0, node1)"));
}

TEST_CASE("a finished worker's helpers get a moment before they are asked to stop") {
  Supervisor supervisor({});
  supervisor.on(event::Directed{.stage = Job::Stage::running, .placement = Placement{}}, {});
  const auto at_exit = supervisor.on(event::Exited{}, {});
  REQUIRE(at_exit.size() == 1);
  const TimePoint later(std::get<action::SetTimer>(at_exit.front()).delay);
  CHECK(std::get<action::Signal>(supervisor.on(event::TimerFired{}, later).front()).signal ==
        SIGTERM);
}

TEST_CASE("workers that are saving after a stop signal get longer, unless the user set a limit") {
  const auto is_killed_after = [](Seconds time, bool waits_for_saves, bool is_saving) {
    Supervisor supervisor({.workers = 1, .native = true, .waits_for_saves = waits_for_saves});
    supervisor.on(event::Directed{.stage = Job::Stage::running, .placement = Placement{}}, {});
    supervisor.on(event::Interrupted{SIGTERM}, {});
    supervisor.on(event::Observed{.is_saving = is_saving}, TimePoint(Seconds(1)));
    return std::ranges::any_of(supervisor.on(event::TimerFired{}, TimePoint(time)),
                               [](const Action& action) {
                                 const auto* order = std::get_if<action::Signal>(&action);
                                 return order != nullptr && order->signal == SIGKILL;
                               });
  };
  CHECK_FALSE(is_killed_after(Seconds(599), true, true));
  CHECK(is_killed_after(Seconds(601), true, true));
  CHECK(is_killed_after(Seconds(31), true, false));
  CHECK(is_killed_after(Seconds(31), false, true));
}

TEST_CASE("frozen workers are killed for their snapshot only if they should be stopping") {
  const auto kills = [](bool is_interrupted, const event::Observed& observed) {
    Supervisor supervisor({.workers = 1, .native = true, .shutdown_timeout = Seconds(300)});
    supervisor.on(event::Directed{.stage = Job::Stage::running, .placement = Placement{}}, {});
    if (is_interrupted) supervisor.on(event::Interrupted{SIGTERM}, {});
    return std::ranges::any_of(
        supervisor.on(observed, TimePoint(Seconds(10))),
        [](const Action& action) { return std::holds_alternative<action::Signal>(action); });
  };
  CHECK(kills(true, {.is_frozen = true}));
  CHECK_FALSE(kills(true, {}));
  CHECK_FALSE(kills(true, {.is_saving = true, .is_frozen = true}));
  CHECK_FALSE(kills(false, {.is_frozen = true}));
}

TEST_CASE("processes that outlast SIGKILL end the launcher instead of a restart") {
  Supervisor supervisor({.workers = 2, .native = true});
  supervisor.on(event::Directed{.stage = Job::Stage::running, .placement = Placement{}}, {});
  supervisor.on(event::Exited{0, {.rank = 0, .exit = {.code = 9}}}, {});
  CHECK(std::holds_alternative<action::SetTimer>(
      supervisor.on(event::TimerFired{}, TimePoint(Seconds(59))).back()));
  const auto actions = supervisor.on(event::TimerFired{}, TimePoint(Seconds(61)));
  CHECK_THAT(std::get<action::Announce>(actions.front()).text,
             ContainsSubstring("stuck in the kernel"));
  CHECK(std::get<action::Finish>(actions.back()).status == 9);
}

}  // namespace
}  // namespace xlaunch::test
