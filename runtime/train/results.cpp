#include "runtime/train/results.h"

#include <cmath>

#include "env/base/error.h"
#include "env/worker/span.h"
#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"

namespace xlaunch {

Results::Results(const Setup& setup, Learner& learner, const RunState& state, Reporter& reporter)
    : setup_(setup),
      learner_(learner),
      state_(state),
      reporter_(reporter),
      checkpoints_(setup.lock(), setup.job, learner) {
  if (setup.saved_step) checkpoints_.adopt(*setup.saved_step, best_step_to_keep());
  record_ = setup.commit(learner.agent().heartbeat());
  carried_files();
}

std::vector<ManifestFile> Results::carried_files() {
  std::vector<ManifestFile> files;
  if (setup_.job.adapter.is_used || setup_.model.carried.empty()) return files;
  setup_.lock().renew();
  learner_.agent().control().from_first([&] {
    if (!carried_) {
      carried_.emplace(setup_.model.carried, setup_.output, [this] {
        learner_.agent().heartbeat().enter(Phase::saving, learner_.steps());
      });
    }
    files.push_back(carried_->file());
    return "";
  });
  return files;
}

void Results::after_update(const Update& update) {
  if (std::isfinite(update.loss)) checkpoints_.confirm();
  if (update.applied && !learner_.saver().published().empty()) drop_earlier_run();
}

void Results::drop_earlier_run() {
  if (dropping_.valid() || !setup_.lock().owner().is_held()) return;
  dropping_ = std::async(std::launch::async, drop_outgoing_run, setup_.output);
}

Manifest Results::describe_state() const {
  return {.tensors = setup_.tensors, .driver_state = state_.serialize()};
}

void Results::save(bool is_interim) {
  const Span span(Activity::saving);
  reporter_.sync_metrics();
  Manifest manifest = describe_state();
  manifest.files = carried_files();
  checkpoints_.save(std::move(manifest), setup_.companions, best_step_to_keep(), is_interim);
  if (!is_interim) is_save_owed_ = false;
}

bool Results::save_interim() {
  const std::string lacks_room = learner_.agent().control().from_first([&] {
    std::error_code unknown;
    const auto free_bytes = static_cast<double>(fs::space(setup_.output, unknown).available);
    return free_bytes < disk_bytes(setup_.plan.situation, 2) ? "yes" : "";
  });
  if (lacks_room.empty()) save(/*is_interim=*/true);
  return lacks_room.empty();
}

void Results::save_if_owed() {
  if (is_save_owed_ && learner_.is_healthy()) save();
}

std::optional<int64_t> Results::best_step_to_keep() const {
  return keeps_best(setup_.job) ? std::optional(state_.evaluations.best_step) : std::nullopt;
}

std::string Results::current_checkpoint() const {
  return checkpoint_path(setup_.output, learner_.steps());
}

void Results::save_on_request() {
  is_save_owed_ = true;
  if (learner_.steps() > 0) save_if_owed();
  reporter_.say(is_save_owed_ ? "saving after the next sound update, on request"
                              : fmt::format("saving {} on request", current_checkpoint()));
}

void Results::save_at_stop() {
  const bool saves = learner_.steps() > 0;
  if (saves) save();
  if (learner_.is_healthy()) checkpoints_.confirm();
  checkpoints_.finish();
  reporter_.say(saves ? fmt::format("stopped, and saved {}; add --output_dir {} "
                                    "--resume_from_checkpoint auto to go on",
                                    current_checkpoint(), setup_.output.string())
                      : "stopped before the first update was complete");
  if (saves && holds_model(setup_.output)) {
    reporter_.say(
        fmt::format("the model in {0} is still the earlier one; `xlaunch export {0} FOLDER` "
                    "gives this run's result",
                    setup_.output.string()));
  }
}

void Results::finish_saving() {
  save_if_owed();
  checkpoints_.finish();
}

bool Results::wants_best_model() const {
  const Evaluations& evaluations = state_.evaluations;
  return setup_.job.output.load_best && evaluations.best_loss &&
         evaluations.best_step != learner_.steps();
}

void Results::write_final_model(bool ends_sound) {
  const Evaluations& evaluations = state_.evaluations;
  const bool loads_best = wants_best_model();
  const bool keeps_model = loads_best && setup_.step_of_kept_model == evaluations.best_step;
  if (loads_best && !keeps_model) load_best();
  if (learner_.applied_updates() == 0) {
    refuse("every update was skipped, so there is no trained model; {}",
           setup_.plan.chosen.layout.policy.compute == DType::fp16
               ? "lower --initial_scale_power, or train for more steps"
               : "check that the examples have tokens to learn");
  }
  setup_.lock().renew();
  record_.final_model = {.step = loads_best ? evaluations.best_step : learner_.steps(),
                         .run_step = learner_.steps()};
  if (keeps_model) {
    keep_model();
  } else {
    export_model(/*has_checkpoint=*/loads_best);
  }
  checkpoints_.confirm();
  checkpoints_.finish();
  if (setup_.lock().owner().is_held()) {
    remove_interim_checkpoints(setup_.output, learner_.steps() + 1);
  }
  if (ends_sound) drop_earlier_run();
  if (dropping_.valid()) dropping_.wait();
}

// If the model cannot be written, a checkpoint may yet keep the training.
void Results::export_model(bool has_checkpoint) {
  // The record arrives with the model, so that no kill can leave one without the other.
  Companions files = setup_.companions;
  files[record_file] = record_.serialize();
  try {
    const StoredTensors carried = carried_files().empty() ? StoredTensors() : carried_->tensors();
    learner_.export_model(setup_.tensors, setup_.output, files, &setup_.lock().owner(), carried);
  } catch (const Refusal& refusal) {
    if (has_checkpoint) throw;
    save();
    checkpoints_.finish();
    refuse("{}; {} holds the training, for `xlaunch export`", refusal.what(), current_checkpoint());
  }
}

void Results::keep_model() {
  reporter_.say(fmt::format("the final model stays that of step {}, whose held-out loss was lowest",
                            state_.evaluations.best_step));
  setup_.lock().change([&](FolderOwner& owner) {
    owner.write_record(record_);
    return "";
  });
}

void Results::load_best() {
  Agent::Core& agent = learner_.agent();
  const fs::path folder = agent.control().from_first(
      [&] { return setup_.find_saved_step(state_.evaluations.best_step).string(); });
  std::optional<Checkpoint> best;
  try {
    best = Checkpoint::open(folder, agent.control(), agent.heartbeat());
  } catch (const DamagedCheckpoint& damage) {
    save();
    checkpoints_.finish();
    refuse("{}, the best step, is lost ({}); {} holds the last, for `xlaunch export`",
           folder.string(), damage.cause(), current_checkpoint());
  }
  reporter_.say(fmt::format("the final model is that of step {}, whose held-out loss was lowest",
                            state_.evaluations.best_step));
  learner_.load_weights(*best->reader(weights_kind));
}

}  // namespace xlaunch
