#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "env/base/json.h"
#include "runtime/folder/record.h"

namespace xlaunch {

// A run as trackers are told of it.
struct TrackedRun {
  std::filesystem::path folder;
  WatchSpec watch;
  SettingTexts settings;

  std::string name() const;
};

// A service that keeps the curves of runs. A method that throws a Refusal would fail again; after
// anything else, a new object may well succeed.
class Tracker {
 public:
  virtual ~Tracker() = default;

  // Goes on with the run of this id, or if there is none begins a run. Returns its id.
  virtual std::string open(const std::string& id) = 0;
  // `lines` are those of metrics.jsonl, and `time` is in milliseconds since 1970. Lines that come
  // twice with one time are the same lines.
  virtual void send(const Json& lines, int64_t time) = 0;
  // `status` is that of summary.json, or "failed", or empty for a run that goes on.
  virtual void close(const std::string& status) = 0;
};

std::unique_ptr<Tracker> make_mlflow_tracker(const TrackedRun& run);
std::unique_ptr<Tracker> make_wandb_tracker(const TrackedRun& run);

}  // namespace xlaunch
