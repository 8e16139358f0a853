#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <random>

#include "runtime/telemetry/history.h"
#include "runtime/telemetry/run_files.h"
#include "runtime/telemetry/slow_ranks.h"
#include "tests/support/scratch.h"

namespace xlaunch {
namespace {

struct Load {
  double tokens = 1000;
  double seconds = 1;
};

// The ranks that are named in so many updates, each of whose times strays by up to `noise`.
std::vector<SlowRank> named(int ranks, int updates, double noise,
                            const std::function<Load(int step, int rank)>& load) {
  std::mt19937 random(ranks);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<double> stray(1 - noise, 1 + noise);
  SlowRankFinder finder;
  std::vector<SlowRank> all;
  for (int step = 1; step <= updates; ++step) {
    Sample sample{.step = step, .updates = 1};
    for (int rank = 0; rank < ranks; ++rank) {
      RankSample& own = sample.ranks.emplace_back(RankSample{.tokens = load(step, rank).tokens});
      own.seconds[Activity::backward] = load(step, rank).seconds * stray(random);
      sample.seconds = std::max(sample.seconds, own.seconds.total());
    }
    for (const SlowRank& slow : finder.add(sample)) all.push_back(slow);
  }
  return all;
}

TEST_CASE("a rank that is a quarter slower is named once, soon after it begins to be") {
  for (const int ranks : {2, 3, 64}) {
    const auto found = named(ranks, 300, 0.04, [](int step, int rank) {
      return Load{.seconds = rank == 1 && step > 100 ? 1.25 : 1};
    });
    REQUIRE(found.size() == 1);
    CHECK(found[0].rank == 1);
    CHECK((found[0].step > 105 && found[0].step < 115));
    CHECK((found[0].ratio > 1.2 && found[0].ratio < 1.3));
  }
}

TEST_CASE("noise, pauses and uneven shares of the batch name no rank") {
  for (const int ranks : {1, 2, 3, 8}) {
    CAPTURE(ranks);
    CHECK(named(ranks, 3000, 0.2, [](int, int) { return Load{}; }).empty());
    const auto pausing = [](int step, int rank) {
      return Load{.seconds = rank == 0 && step % 50 < 5 ? 30.0 : 1};
    };
    CHECK(named(ranks, 300, 0.04, pausing).empty());
    // Some of a rank's time does not depend on its tokens.
    for (const double tokens : {0, 10, 3000}) {
      const auto uneven = [&](int, int rank) {
        return rank == 0 ? Load{tokens, 0.2 + 0.8 * tokens / 1000} : Load{};
      };
      CHECK(named(ranks, 300, 0.04, uneven).empty());
    }
  }
}

TEST_CASE("the history of a week takes about a thousand lines, and misses no update") {
  const test::Scratch scratch;
  History history(scratch.path(), {.hosts = {"a"}});
  int64_t step = 0;
  int64_t written = 0;
  for (double seconds = 0; seconds < 7 * 24 * 3600;) {
    // Longer than real samples, to keep the test short.
    const Sample sample{.step = ++step, .updates = 1, .seconds = 1 + seconds / 400};
    seconds += sample.seconds;
    if (const auto stretch = history.add(sample, {})) {
      CHECK((written += stretch->updates) == step);
    }
  }
  const auto lines = std::ranges::count(read_file(scratch.path() / samples_file, 1 << 20), '\n');
  CHECK((lines > 500 && lines < 1100));
}

}  // namespace
}  // namespace xlaunch
