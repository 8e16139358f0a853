#pragma once

#include <future>
#include <optional>
#include <string>

#include "runtime/checkpoint/carried.h"
#include "runtime/train/checkpoints.h"
#include "runtime/train/reporter.h"
#include "runtime/train/setup.h"

namespace xlaunch {

// The weights that a run leaves in its output folder: checkpoints on the way, and the final model.
// The constructor, and every method that saves or writes, is collective.
class Results {
 public:
  // Makes the folder this run's. It does not use `reporter` yet, which may be built afterwards.
  Results(const Setup& setup, Learner& learner, const RunState& state, Reporter& reporter);

  // Removes older results, once the update shows that newer ones are sound.
  void after_update(const Update& update);

  // What a checkpoint would say of the run now, but for its files and the learner's part.
  Manifest describe_state() const;

  void owe_save() { is_save_owed_ = true; }
  // While the weights are in doubt, a save waits for the next sound update.
  void save_if_owed();
  void save_on_request();
  // In place of a snapshot. False, with nothing saved, unless the disk would still have room for a
  // checkpoint and the final model.
  bool save_interim();
  // These two return once the checkpoint is whole.
  void save_at_stop();
  void finish_saving();

  // Whether the final model is to be that of an earlier step, whose held-out loss was lowest.
  bool wants_best_model() const;
  // An earlier run in the folder is removed only if this one `ends_sound`, with a healthy update.
  void write_final_model(bool ends_sound);

 private:
  // Collective. On rank 0, the file that a checkpoint carries, if any.
  std::vector<ManifestFile> carried_files();
  void save(bool is_interim = false);
  std::optional<int64_t> best_step_to_keep() const;
  std::string current_checkpoint() const;
  // In the background, since deleting takes long.
  void drop_earlier_run();
  void export_model(bool has_checkpoint);
  void keep_model();
  void load_best();

  const Setup& setup_;
  Learner& learner_;
  const RunState& state_;
  Reporter& reporter_;
  RunRecord record_;
  // On rank 0, if the result carries anything.
  std::optional<CarriedCopy> carried_;
  Checkpoints checkpoints_;
  std::future<void> dropping_;
  bool is_save_owed_ = false;
};

}  // namespace xlaunch
