#include "runtime/folder/saved.h"

#include "env/base/file.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"
#include "runtime/formats/manifest.h"
#include "runtime/formats/output_folder.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/trained_tokens.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

// A snapshot has the name of a checkpoint that does not exist.
fs::path run_of(const fs::path& checkpoint) {
  return is_there(checkpoint) ? checkpoint / ".." : checkpoint.parent_path();
}

}  // namespace

std::optional<int64_t> SavedRun::best_step() const {
  const auto loads_best = state.settings.find("load_best_model_at_end");
  if (loads_best == state.settings.end() || parse_boolean(loads_best->second) != true ||
      !state.evaluations.best_loss) {
    return std::nullopt;
  }
  return state.evaluations.best_step;
}

std::optional<SavedRun> SavedRun::of(const fs::path& folder, const Manifest& manifest) try {
  std::optional<RunState> state = RunState::parse(manifest.driver_state);
  if (!state) return std::nullopt;
  SavedRun saved{folder, manifest.step, std::move(*state)};
  if (fs::exists(folder / adapter_config_file)) saved.trained_tokens = listed_tokens(folder);
  return saved;
} catch (const std::exception& error) {
  throw DamagedCheckpoint(folder, error.what());
}

std::optional<SavedRun> SavedRun::read(const fs::path& folder) try {
  return of(folder, Manifest::read(folder));
} catch (const std::runtime_error&) {
  return std::nullopt;
}

std::optional<FinishedRun> FinishedRun::read(const fs::path& output) {
  const auto ending = Ending::read(output);
  if (!ending || is_being_replaced(output)) return std::nullopt;
  return FinishedRun{*ending, holds_whole_model(output),
                     fs::exists(checkpoint_path(output, ending->model.step)),
                     RunRecord::read(output).value_or(RunRecord{}).fingerprint};
}

Saved Saved::glance(const JobSpec& job, std::optional<RunRecord> restarted) {
  Saved saved{std::move(restarted)};
  const fs::path output = job.output.folder;
  if (saved.takes_newest(job)) {
    // A job that is no restart gives the folder back to a run that was being replaced.
    for (const int64_t step :
         saved.restarted ? own_checkpoint_steps(output) : checkpoint_steps(output)) {
      saved.checkpoint = SavedRun::read(checkpoint_path(output, step));
      if (saved.checkpoint) return saved;
    }
  }
  if (names_checkpoint(job)) saved.checkpoint = SavedRun::read(job.output.resume);
  return saved;
}

bool names_checkpoint(const JobSpec& job) {
  return !job.output.resume.empty() && job.output.resume != "auto";
}

bool keeps_best(const JobSpec& job) {
  return job.output.load_best || job.output.saving.unit == Interval::Every::best;
}

bool lies_in(const fs::path& checkpoint, const fs::path& output) {
  return is_same_file(run_of(checkpoint), output);
}

fs::path find_best_step(const JobSpec& job, const SavedRun& saved, bool is_snapshot) {
  const int64_t best = saved.state.evaluations.best_step;
  if (best == saved.step) return saved.folder;
  const fs::path output = job.output.folder;
  // Until a run has saved, the weights in its folder are those of the run that it replaces.
  const bool has_saved = !is_snapshot || !is_being_replaced(output);
  std::vector<fs::path> runs;
  if (has_saved) runs.push_back(run_of(saved.folder));
  // A run of the first release leaves it beside the checkpoint that the run began from.
  if (names_checkpoint(job)) runs.push_back(fs::path(job.output.resume) / "..");
  for (const fs::path& run : runs) {
    if (fs::exists(checkpoint_path(run, best))) return checkpoint_path(fs::canonical(run), best);
  }
  // The checkpoint that the run began from may have any name.
  const auto first = names_checkpoint(job) ? SavedRun::read(job.output.resume) : std::nullopt;
  if (first && first->step == best) return first->folder;
  const auto model =
      has_saved && lies_in(saved.folder, output) ? find_final_model(output) : std::nullopt;
  return model && model->step == best && holds_whole_model(output) ? output : fs::path();
}

}  // namespace xlaunch
