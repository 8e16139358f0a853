#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "env/base/file.h"

namespace xlaunch {

// Checkpoints and models reach a folder in one way, so that a kill at any point loses nothing:
//
//   .NAME.partial   is being written, and has replaced nothing. After a kill it is removed.
//   .NAME.ready     is whole and durable. Only now does anything go that it replaces, an earlier
//                   run included. After a kill, settle() does the rest.
//   .NAME.removed   is being deleted.

// Where a checkpoint is written before it is published.
fs::path draft_of(const fs::path& checkpoint);
// Gives the draft its name, durably, in place of any checkpoint that had it.
void publish_checkpoint(const fs::path& checkpoint);

// Links or copies another folder's checkpoint to carried_path(). It gets the name `checkpoint` with
// the next checkpoint or model that is published: alone, it would be taken for the one to resume.
void carry_checkpoint(const fs::path& source, const fs::path& checkpoint,
                      const std::function<void()>& on_progress);
fs::path carried_path(const fs::path& checkpoint);

// Of the checkpoints up to step `newest`, keeps `limit`, and always that one and `best`. Interim
// ones do not count.
void prune_checkpoints(const fs::path& output, int64_t newest, int64_t limit,
                       std::optional<int64_t> best);
void remove_interim_checkpoints(const fs::path& output, int64_t before_step,
                                std::optional<int64_t> best = {});
bool is_interim(const fs::path& checkpoint);

// A hidden folder for all the files of a model. It is removed unless it is published.
class ModelDraft {
 public:
  // Creates `folder` if need be.
  explicit ModelDraft(fs::path folder);
  ModelDraft(const ModelDraft&) = delete;
  ModelDraft& operator=(const ModelDraft&) = delete;
  ~ModelDraft();

  const fs::path& path() const { return path_; }
  // Replaces the folder's model, or only its weights if the draft has nothing else. At no point
  // does the folder load as a mixture of the two.
  void publish();

 private:
  fs::path folder_;
  fs::path path_;
  std::optional<FileLock> lock_;
};

// Whether a killed process left settle() something to do.
bool is_unsettled(const fs::path& folder);
// For the folder's owner. Completes whatever was ready.
void settle(const fs::path& folder);
// For the folder's owner. Removes what a killed process left half written or half removed.
void remove_leftovers(const fs::path& folder);

}  // namespace xlaunch
