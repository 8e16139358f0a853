#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "env/worker/heartbeat.h"
#include "runtime/checkpoint/shard_writer.h"
#include "runtime/comm/group.h"
#include "runtime/job/model/model_files.h"

namespace xlaunch {

class FolderOwner;

struct SaveTimes {
  int64_t step = 0;
  // From the request until the checkpoint had its name.
  std::chrono::duration<double> writing{};
  // How much of that the training thread spent copying or waiting.
  std::chrono::duration<double> stalled{};
};

// Writes checkpoints on a background thread, one at a time, all ranks at once. A failure on any
// rank is thrown on every rank by a later call, and leaves the older checkpoints as they were.
class Saver {
 public:
  // Nothing else may use the group `background`. The node's free memory is divided among
  // `local_ranks` ranks.
  Saver(Group& background, Heartbeat& heartbeat, int local_ranks);

  // Collective. Waits for the save before. The shards and `companions` are added to the manifest's
  // files here; any that it has already are linked from their sources. `owner` holds the folder on
  // rank 0, and must outlast the save. The failure of a save that `may_fail` is not thrown, but
  // becomes the problem().
  void start(const FolderOwner& owner, Manifest manifest, const std::vector<LiveSlice>& slices,
             const Companions& companions, bool may_fail);
  // Returns once the slices may change: at once if they are written or can be copied, else when
  // they are written.
  void release_slices();
  // Waits until the save in progress, if any, is published.
  void finish();

  // Whether every save that was started has ended.
  bool poll();
  // Of the last save, once it has ended. It is the same on all ranks, and empty after a success.
  const std::string& problem() const { return problem_; }
  // Oldest first.
  const std::vector<SaveTimes>& published() const { return published_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Written {
    Clock::duration time{};
    std::string problem;
  };

  void wait_until(const std::function<bool()>& condition);

  Group& background_;
  Heartbeat& heartbeat_;
  int local_ranks_;
  std::vector<SaveTimes> published_;
  SaveTimes current_;
  std::string problem_;
  std::unique_ptr<ShardWriter> shard_;
  // Last, because destroying it waits for the thread.
  std::future<Written> writing_;
};

}  // namespace xlaunch
