#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "runtime/track/tracker.h"

namespace xlaunch {

// Takes a run's new lines of metrics to one tracker. It notes in the run's history how far it has
// come, so that any later one goes on from there.
class Courier {
 public:
  // `kind` is mlflow or wandb.
  Courier(std::string kind, TrackedRun run);

  // Neither throws: each says whether the tracker now has all, and announces a new trouble.
  bool deliver();
  bool finish(const std::string& status);

  // The tracker has refused, and would again.
  bool has_given_up() const { return has_given_up_; }

 private:
  bool attempt(const std::function<void()>& step);
  void send_new_lines();
  // Where in the tracker the run is to be. A run in another place is not continued.
  std::string place() const;
  void note_progress() const;

  std::string kind_;
  TrackedRun run_;
  std::filesystem::path file_;
  std::unique_ptr<Tracker> tracker_;
  std::string id_;
  int64_t step_ = 0;
  // Of the lines that are on their way.
  int64_t time_ = 0;
  bool is_troubled_ = false;
  bool has_given_up_ = false;
};

// Sends a run's metrics to the trackers that its job names, and returns whether all arrived.
// With a `launch_id` it follows the run for as long as the record has that id, until standard input
// has a byte or ends.
bool track_run(const JobSpec& job, const std::string& launch_id);

}  // namespace xlaunch
