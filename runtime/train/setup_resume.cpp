// How a Setup treats what its output folder already holds.

#include <fmt/ranges.h>

#include "env/base/text.h"
#include "runtime/checkpoint/export.h"
#include "runtime/folder/checks.h"
#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"
#include "runtime/folder/superseded.h"
#include "runtime/folder/whole_model.h"
#include "runtime/train/setup.h"

namespace xlaunch {
namespace {

void announce_changed_settings(const RunState& saved, const RunState& now) {
  const std::vector<std::string> changes = changed_settings(saved.settings, now.settings);
  if (!changes.empty()) {
    notice("settings changed since the checkpoint: {}", fmt::join(changes, ", "));
  }
}

bool lies_in(const fs::path& checkpoint, const fs::path& output) {
  std::error_code absent;
  return fs::equivalent(checkpoint / "..", output, absent);
}

// The best step of the run that saved `checkpoint`, if that run kept its best and the held-out
// examples are no longer those that chose it.
std::optional<int64_t> find_former_best(const Checkpoint& checkpoint, const RunState& now) {
  const auto saved = RunState::parse(checkpoint.manifest().driver_state);
  if (!saved || !saved->evaluations.best_loss ||
      saved->held_out_fingerprint == now.held_out_fingerprint) {
    return std::nullopt;
  }
  const auto strategy = saved->settings.find("save_strategy");
  const bool saved_best =
      strategy != saved->settings.end() && to_lower(trim(strategy->second)) == "best";
  const auto run = SavedRun::read(checkpoint.folder());
  if (!saved_best && !(run && run->best_step)) return std::nullopt;
  return saved->evaluations.best_step;
}

void write_model_again(const fs::path& output, int64_t step) {
  notice("the model in {} is missing or damaged, so it is written again", output.string());
  ModelDraft draft(output);
  export_checkpoint(checkpoint_path(output, step), draft.path(), std::nullopt, /*overwrite=*/false);
  draft.publish();
}

}  // namespace

void Setup::find_checkpoint(Agent::Core& agent) {
  lock_->change([&](const FolderOwner&) {
    if (is_restart_) return "";
    check_output_folder(job);
    if (resumes_in_place(job) && is_being_replaced(output)) {
      restore_replaced_run(output);
      notice("a job that was to replace the run in {} saved nothing, so that run is still there",
             output.string());
    }
    return "";
  });
  const std::string& resume = job.output.resume;
  if (resume == "auto" || is_restart_) {
    checkpoint = Checkpoint::open_newest(output, agent.control(), agent.heartbeat());
  }
  if (!checkpoint && !resume.empty() && resume != "auto") {
    checkpoint = Checkpoint::open(resume, agent.control(), agent.heartbeat());
  }
}

void Setup::continue_state(Agent::Core& agent) {
  const bool speaks = agent.env().rank == 0;
  const auto say = [&](std::string_view message) {
    if (speaks) print_notice(message);
  };
  const std::string folder = checkpoint->folder();
  std::optional<RunState> saved = RunState::parse(checkpoint->manifest().driver_state);
  if (!saved) {
    refuse("{}: was not saved by `xlaunch train`; resume it with the program that saved it",
           folder);
  }
  if (saved->model_fingerprint != state.model_fingerprint) {
    refuse(
        "{}: was trained from another model than {}; name that model, or choose another "
        "--output_dir",
        folder, inputs.model_name);
  }
  if (saved->data_fingerprint != state.data_fingerprint) {
    if (!job.output.ignore_data_skip) {
      refuse(
          "{}: was trained on other examples than {} now gives, because the data, its settings or "
          "the way xlaunch reads it has changed; restore them, or add --ignore_data_skip to go on "
          "from its weights and optimizer state, with these examples from their beginning",
          folder, inputs.data_name);
    }
    say("the examples have changed, so they start from their beginning");
    saved->position = {};
  }
  if (speaks) announce_changed_settings(*saved, state);

  Evaluations& evaluations = saved->evaluations;
  if (saved->held_out_fingerprint != state.held_out_fingerprint) {
    if (evaluations.last_loss) {
      say("the held-out examples have changed, so their earlier losses no longer count");
    }
    evaluations = {};
  } else if (keeps_best() && evaluations.best_loss) {
    find_best(agent, evaluations);
  }
  saved->data_fingerprint = state.data_fingerprint;
  saved->held_out_fingerprint = state.held_out_fingerprint;
  saved->settings = state.settings;
  state = std::move(*saved);
}

// The best step is checked now, so that its damage does not show only when the training is over.
void Setup::find_best(Agent::Core& agent, Evaluations& evaluations) {
  const std::string best = agent.control().from_first([&]() -> std::string {
    std::vector<fs::path> runs{checkpoint->folder() / ".."};
    // Runs of earlier releases left it beside the checkpoint that they began from.
    if (!job.output.resume.empty() && !resumes_in_place(job)) {
      runs.push_back(fs::path(job.output.resume) / "..");
    }
    if (evaluations.best_step == checkpoint->manifest().step) return checkpoint->folder();
    for (const fs::path& run : runs) {
      const fs::path folder = checkpoint_path(run, evaluations.best_step);
      if (fs::exists(folder)) return fs::canonical(run) / folder.filename();
    }
    const auto model =
        lies_in(checkpoint->folder(), output) ? find_final_model(output) : std::nullopt;
    if (model && model->step == evaluations.best_step && holds_whole_model(output)) return output;
    notice("the best step so far, {}, has no checkpoint; the best is chosen from here on",
           evaluations.best_step);
    return "";
  });
  if (best.empty()) {
    evaluations.best_loss.reset();
    return;
  }
  if (best == output) {
    step_of_kept_model = evaluations.best_step;
    return;
  }
  try {
    if (best != checkpoint->folder()) Checkpoint::open(best, agent.control(), agent.heartbeat());
  } catch (const DamagedCheckpoint& damage) {
    refuse(
        "{}: holds the best step so far and is damaged ({}); restore it, or move it away to choose "
        "the best from here on",
        best, damage.cause());
  }
  if (!lies_in(best, output)) best_elsewhere_ = best;
}

void Setup::look_for_ending() {
  const int64_t step = checkpoint ? checkpoint->manifest().step : 0;
  const DataOrder order(job, examples.size(), state.global_batch, state.position);
  total_steps =
      job.batch.max_steps > 0 ? job.batch.max_steps : step + order.updates_until(job.batch.epochs);
  if (!is_restart_ && !resumes_in_place(job)) return;
  const bool takes_newest = is_restart_ || job.output.resume == "auto";

  // Only of the checkpoints that have been checked.
  const auto has_checkpoint_of = [&](int64_t wanted) {
    const bool is_best =
        keeps_best() && state.evaluations.best_loss && state.evaluations.best_step == wanted;
    return checkpoint && (wanted == step || is_best) && fs::exists(checkpoint_path(output, wanted));
  };
  // The ending of a run that is the one asked for, and has gone as far as is asked.
  const auto find_ending = [&]() -> std::optional<Ending> {
    auto ending = Ending::read(output);
    if (!ending || is_being_replaced(output)) return std::nullopt;
    if (!holds_whole_model(output) && !has_checkpoint_of(ending->model.step)) return std::nullopt;
    const int64_t last = ending->model.run_step;
    if (step > last || (!takes_newest && step < last)) return std::nullopt;
    if (!checkpoint) {
      const auto earlier = RunRecord::read(output);
      const bool replaces = job.output.overwrite && !is_restart_;
      if (replaces || !earlier || earlier->fingerprint != fingerprint()) return std::nullopt;
    }
    // Fewer updates than were made, from a checkpoint before them, are another course.
    if (checkpoint && step < total_steps && total_steps < last) return std::nullopt;
    const bool lacks_patience = ending->spent_patience && job.output.patience &&
                                *job.output.patience <= *ending->spent_patience &&
                                (!checkpoint || state.evaluations.best_loss);
    return total_steps <= last || lacks_patience ? ending : std::nullopt;
  };
  has_nothing_left =
      !lock_
           ->change([&](FolderOwner& owner) {
             const std::optional<Ending> ending = find_ending();
             if (!ending) {
               if (checkpoint) return "";
               if (!is_restart_) check_fresh_start(job);
               notice("{} holds no checkpoint of this job, so training starts from the beginning",
                      output.string());
               return "";
             }
             if (!holds_whole_model(output)) write_model_again(output, ending->model.step);
             notice("nothing is left to train: the run in {} {} at step {}, and stays as it is; {}",
                    output.string(), ending->spent_patience ? "stopped early" : "finished",
                    ending->model.run_step,
                    !checkpoint              ? "it has no checkpoint to go on from"
                    : ending->spent_patience ? "raise --early_stopping_patience to go on"
                                             : "raise --max_steps or --num_train_epochs to go on");
             // A later command of the same batch script must not be taken for a restart of this
             // one.
             if (auto earlier = RunRecord::read(output); earlier && is_restart_) {
               earlier->earlier_starts = RunRecord::describe(job).earlier_starts;
               owner.write_record(*earlier);
             }
             return "ended";
           })
           .empty();
}

bool Setup::keeps_best() const {
  return job.output.load_best || job.output.saving.unit == Interval::Every::best;
}

fs::path Setup::find_saved_step(int64_t step) const {
  const fs::path own = checkpoint_path(output, step);
  return fs::exists(carried_path(own)) ? carried_path(own) : own;
}

RunRecord Setup::commit(Heartbeat& heartbeat) const {
  RunRecord written;
  lock_->change([&](FolderOwner& owner) {
    owner.renew();
    if (best_elsewhere_) {
      carry_checkpoint(*best_elsewhere_, checkpoint_path(output, state.evaluations.best_step),
                       [&] { heartbeat.enter(Phase::loading, 0); });
    }
    const bool is_own = checkpoint && lies_in(checkpoint->folder(), output);
    if (const auto best =
            is_own && !is_restart_ ? find_former_best(*checkpoint, state) : std::nullopt) {
      keep_former_best(output, *best);
    }
    const bool is_auto = job.output.resume == "auto";
    const auto model = find_final_model(output);
    const bool ends_sooner = model && total_steps < model->run_step;
    if (is_own || is_restart_ || (is_auto && !holds_model(output))) {
      written = owner.continue_run(record, is_own ? checkpoint->manifest().step : 0,
                                   /*goes_back=*/!is_restart_ && (!is_auto || ends_sooner));
    } else {
      written = owner.begin_run(record);
    }
    return "";
  });
  return written;
}

}  // namespace xlaunch
