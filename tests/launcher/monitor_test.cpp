#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>

#include "launcher/monitor/post_mortem.h"
#include "launcher/monitor/watchdog.h"
#include "tests/support/scratch.h"

namespace xlaunch::test {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Ward {
  explicit Ward(HealthOptions options = {}) : watchdog(options, 2) {}

  void beat(int rank, Phase phase, int64_t step, bool waiting = false) {
    Pulse& pulse = samples.at(rank).pulse;
    pulse = {.beats = pulse.beats + 1, .phase = phase, .step = step, .waiting = waiting};
  }
  // Whether all stays well for so long.
  bool pass(int seconds) {
    for (; seconds > 0; --seconds) {
      finding = watchdog.observe(samples, Seconds(1));
      if (finding.hang || !finding.stall.empty()) return false;
    }
    return true;
  }
  void train(int steps, int seconds_each) {
    for (int step = 1; step <= steps; ++step) {
      for (const int rank : {0, 1}) beat(rank, Phase::forward, step);
      REQUIRE(pass(seconds_each));
    }
  }

  Watchdog watchdog;
  std::vector<Watchdog::Sample> samples{2};
  Watchdog::Finding finding;
};

TEST_CASE("a stuck rank is named with its phase, against one that waits for it") {
  Ward ward;
  ward.train(3, 1);
  ward.beat(0, Phase::backward, 4, /*waiting=*/true);
  REQUIRE(ward.pass(3));
  ward.beat(1, Phase::backward, 4);
  REQUIRE(ward.pass(30));
  REQUIRE_FALSE(ward.pass(1));
  CHECK(ward.finding.hang->local_rank == 1);
  CHECK(ward.finding.hang->diagnosis ==
        "is stuck in the backward pass at update 4, without progress for 30 s");
  CHECK(ward.finding.waiting == std::vector{0});
}

TEST_CASE("a script is not stuck while its peer waits for a slow reader") {
  Ward ward({.hang_timeout = Seconds(5)});
  for (auto& sample : ward.samples) sample.pulse.beats = 1;
  ward.samples[0].held_back = true;
  CHECK(ward.pass(5000));
  ward.samples[0].held_back = false;
  CHECK_FALSE(ward.pass(10));
}

TEST_CASE("the limit grows with the step time") {
  Ward ward;
  ward.train(3, 100);
  CHECK(ward.pass(390));
  CHECK_FALSE(ward.pass(20));
}

TEST_CASE("loading and saving get far longer than training") {
  for (const Phase phase : {Phase::loading, Phase::saving}) {
    Ward ward;
    ward.train(3, 1);
    for (const int rank : {0, 1}) ward.beat(rank, phase, 3);
    CHECK(ward.pass(590));
    CHECK_FALSE(ward.pass(20));
  }
}

TEST_CASE("a rank may wait for ever for one that makes progress") {
  Ward ward;
  ward.train(3, 1);
  ward.beat(1, Phase::forward, 4, /*waiting=*/true);
  for (int tensor = 0; tensor < 100; ++tensor) {
    ward.beat(0, Phase::saving, 3);
    REQUIRE(ward.pass(20));
  }
  ward.beat(0, Phase::forward, 4, /*waiting=*/true);
  CHECK_FALSE(ward.pass(40));
  CHECK_FALSE(ward.finding.hang);
  CHECK_THAT(ward.finding.stall, ContainsSubstring("every rank waits for a peer"));
}

TEST_CASE(
    "no hang is declared without heartbeats, under our own back-pressure, or when told not to") {
  CHECK(Ward().pass(5000));

  Ward held;
  held.train(3, 1);
  for (auto& sample : held.samples) sample.held_back = true;
  CHECK(held.pass(5000));

  Ward off({.hang_timeout = Seconds(0)});
  off.train(3, 1);
  off.samples[0].stopped = true;
  CHECK(off.pass(5000));
}

TEST_CASE("time for which the launcher was suspended does not count") {
  Ward ward;
  ward.train(3, 1);
  CHECK_FALSE(ward.watchdog.observe(ward.samples, Seconds(3600)).hang);
}

TEST_CASE("one rank's output answers the silence limit for all") {
  Ward ward({.silence_timeout = Seconds(10)});
  for (int line = 0; line < 10; ++line) {
    ++ward.samples[0].output_bytes;
    REQUIRE(ward.pass(5));
  }
  CHECK_FALSE(ward.pass(10));
}

TEST_CASE("the last lines are those that a terminal would show") {
  CHECK(last_lines("a\r\n\n\r10%\r\033[32m99%\033[0m\n[rank3]: b\xff") == "a\n99%\nb?");
  CHECK(last_lines(std::string(100000, 'x')).size() < 500);
}

TEST_CASE("a Python worker's exception is found, and a broken collective blames a peer") {
  const auto examined = [](std::string_view errors, Exit exit = {.code = 1}) {
    Failure failure{.exit = exit};
    examine(failure, {}, "", errors);
    return failure;
  };
  const std::string frames =
      "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\n";
  CHECK(examined(frames + "ValueError: bad\nWarning: not destroyed\n").message ==
        "ValueError: bad");
  CHECK_FALSE(examined(frames + "ConnectionResetError: Connection reset by peer\n").caused_by_peer);
  CHECK(examined(frames + "RuntimeError: [gloo/transport/tcp/pair.cc:5] Read error\n")
            .caused_by_peer);
  CHECK(
      examined("what(): NCCL error: remote process exited\n", {.signal = SIGABRT}).caused_by_peer);
  CHECK_FALSE(examined("retrying after DistNetworkError\n", {.signal = SIGSEGV}).caused_by_peer);
}

TEST_CASE("a damaged error.json leaves standard error to speak") {
  const Scratch scratch;
  for (const char* content : {"", "{\"message\": {\"mess", "[]", "{\"message\": 3}"}) {
    Failure failure{.exit = {.code = 1}};
    examine(failure, {}, scratch.write("error.json", content), "last words\n");
    CHECK(failure.message.empty());
    CHECK(failure.tail == "last words");
  }
}

}  // namespace
}  // namespace xlaunch::test
