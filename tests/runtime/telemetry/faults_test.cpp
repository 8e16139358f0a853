#include "runtime/telemetry/faults.h"

#include <catch2/catch_test_macros.hpp>

namespace xlaunch {
namespace {

LauncherNote restarting(double time, int64_t attempt, const std::string& text) {
  return {time, "job", attempt, LauncherNote::Stage::restarting, 0, text};
}

TEST_CASE("a fault costs the work since the state that training goes on from, and the standstill") {
  const std::vector<Stint> stints{
      {{.time = 100, .job_id = "job"}, 149, 49},
      {{.time = 156, .step = 44, .job_id = "job", .attempt = 2, .state_time = 144}, 200, 88, true}};
  const FaultAccount account = account_for_faults(
      stints, {restarting(150, 0, "first failure: rank 1 died\n  its last lines"),
               restarting(151, 0, "waiting for 1 more node(s)"),
               restarting(152, 1, "first failure: node 1 was lost")});
  REQUIRE(account.faults.size() == 2);
  CHECK(account.faults[0].cause == "rank 1 died");
  CHECK(account.faults[0].lost_seconds == 6);
  CHECK(account.faults[0].idle_seconds == 2);
  CHECK(account.faults[1].cause == "node 1 was lost");
  CHECK(account.faults[1].lost_seconds == 0);
  CHECK(account.faults[1].idle_seconds == 4);
  CHECK(account.faults[1].resumed_step == 44);
  CHECK(account.wall_seconds == 100);
  CHECK(account.useful_share() == 1 - 0.12);
}

TEST_CASE("neither an orderly stop nor the time between two launches counts") {
  const std::vector<Stint> stints{{{.time = 0, .job_id = "job"}, 10, 10, true},
                                  {{.time = 500, .step = 10, .job_id = "second"}, 520, 30},
                                  {{.time = 900, .step = 25, .job_id = "third"}, 920, 45, true}};
  const FaultAccount account =
      account_for_faults(stints, {restarting(11, 0, "stopped by SIGTERM")});
  // The second launch was cut off, and its history does not say when it made step 25.
  REQUIRE(account.faults.size() == 1);
  CHECK(account.faults[0].cause.empty());
  CHECK(account.lost_seconds == 5);
  CHECK(account.idle_seconds == 0);
  CHECK(account.wall_seconds == 50);
  CHECK(account_for_faults({{{.time = 0}, 10, 10}, {{.time = 500, .step = 10}, 510, 20}}, {})
            .wall_seconds == 20);
}

}  // namespace
}  // namespace xlaunch
