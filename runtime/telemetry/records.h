#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "env/base/json.h"
#include "runtime/telemetry/sample.h"

// The lines of a run's history. Times are in seconds since the epoch.

namespace xlaunch {

// Training begins, or goes on after a restart or a resume.
struct Start {
  double time = 0;
  // The updates that were done already.
  int64_t step = 0;
  int64_t total_steps = 0;
  // Empty under another launcher.
  std::string job_id;
  int64_t attempt = 0;
  // Where the state of `step` came from: "checkpoint", "snapshot", or empty for a fresh start. And
  // when training had first reached it, or 0 if that is not known.
  std::string source;
  double state_time = 0;

  std::string model;
  int64_t trained_parameters = 0;
  std::string data;
  std::string device;
  std::string strategy;
  int64_t shard_size = 1;
  int64_t tensor_size = 1;
  int64_t expert_size = 1;
  int64_t context_size = 1;
  std::string precision;
  bool recomputes = false;
  int64_t global_batch_size = 0;
  int64_t planned_bytes = 0;
  std::vector<std::pair<std::string, int64_t>> planned_parts;
  // By rank.
  std::vector<std::string> hosts;
  int64_t nodes = 1;

  // Only for a script: its name, and the host whose launcher writes the history. From `model` to
  // `planned_parts` nothing is then known, but for the device after the first step.
  std::string script;
  std::string leader;

  bool is_script() const { return !script.empty(); }
};

// A script has made its first optimizer step since the start. Its times begin there.
struct FirstStep {
  double time = 0;
  std::string device;
};

struct SlowRank {
  int64_t rank = 0;
  // Its time for a token, over the median of the others'.
  double ratio = 0;
  // When it was first named.
  int64_t step = 0;
  // In a script, where most of its extra time goes.
  std::optional<Activity> activity;
};

// What the launcher said of the job.
struct LauncherNote {
  enum class Stage { running, restarting, ended };

  double time = 0;
  std::string job_id;
  int64_t attempt = 0;
  Stage stage = Stage::running;
  // Once it has ended.
  int status = 0;
  std::string text;
};

Json to_record(const Start& start);
Json to_record(const FirstStep& first);
Json to_record(const Sample& sample);
Json to_record(const SlowRank& slow);
Json to_record(const LauncherNote& note);

// Each throws an std::exception if the record is damaged.
Start read_start(const Json& record);
FirstStep read_first_step(const Json& record);
Sample read_sample(const Json& record);
SlowRank read_slow_rank(const Json& record);
LauncherNote read_launcher_note(const Json& record);

// With its line end. Bytes that are not UTF-8 are replaced.
std::string to_line(const Json& record);

}  // namespace xlaunch
