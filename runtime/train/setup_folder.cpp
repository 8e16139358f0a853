// What a Setup reads from its output folder, and what it changes there.

#include "env/base/text.h"
#include "runtime/checkpoint/export.h"
#include "runtime/folder/checks.h"
#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"
#include "runtime/snapshot/recall.h"
#include "runtime/train/setup.h"

namespace xlaunch {
namespace {

// The best step of the saved run, if that run kept its best and the held-out examples are no longer
// those that chose it.
std::optional<int64_t> find_former_best(const SavedRun& run, const RunState& now) {
  const RunState& saved = run.state;
  if (!saved.evaluations.best_loss || saved.held_out_fingerprint == now.held_out_fingerprint) {
    return std::nullopt;
  }
  const auto strategy = saved.settings.find("save_strategy");
  const bool saved_best =
      strategy != saved.settings.end() && to_lower(trim(strategy->second)) == "best";
  return saved_best ? saved.evaluations.best_step : run.best_step();
}

void write_model_again(const fs::path& output, int64_t step) {
  notice("the model in {} is missing or damaged, so it is written again", output.string());
  ModelDraft draft(output);
  export_checkpoint(checkpoint_path(output, step), draft.path(), std::nullopt, /*overwrite=*/false);
  draft.publish();
}

}  // namespace

// Locks the folder, and gathers what it holds for this job.
void Setup::open_saved(Agent::Core& agent) {
  Group& world = agent.control();
  Saved& saved = plan.situation.saved;
  lock_ = std::make_unique<FolderLock>(output, world);
  launch_id_ = world.exchange(get_variable(launch_id_variable).value_or("")).front();
  // An attempt that died before commit() left no record, and the next starts as it would have.
  if (agent.env().attempt > 0) saved.restarted = RunRecord::of_earlier_attempt(job, launch_id_);
  lock_->change([&](const FolderOwner&) {
    if (!saved.restarted) {
      check_output_folder(job);
      if (!resumes_in_place(job)) return "";
      if (is_being_replaced(output)) {
        restore_replaced_run(output);
        notice("a job that was to replace the run in {} saved nothing, so that run is still there",
               output.string());
      }
    }
    // Other nodes may see a stale folder, so only rank 0 learns whether the run is finished.
    saved.finished = FinishedRun::read(output);
    return "";
  });

  auto snapshot =
      vault && agent.env().attempt > 0 ? recall_snapshot(*vault, world, output) : std::nullopt;
  if (snapshot) checkpoint = std::move(snapshot->checkpoint);
  if (saved.takes_newest(job)) open_newest(agent);
  if (!checkpoint && names_checkpoint(job)) {
    checkpoint = Checkpoint::open(job.output.resume, world, agent.heartbeat());
  }
  if (!checkpoint) return;
  saved.checkpoint = SavedRun::of(checkpoint->folder(), checkpoint->manifest());
  if (!saved.checkpoint) {
    refuse("{}: was not saved by `xlaunch train`; resume it with the program that saved it",
           checkpoint->folder().string());
  }
  if (checkpoint->is_snapshot()) {
    saved.checkpoint->trained_tokens = snapshot->trained_tokens;
  } else if (is_same_file(checkpoint->folder(), checkpoint_path(output, saved.step()))) {
    saved_step = saved.step();
  }
  if (!keeps_best(job) || !saved.checkpoint->state.evaluations.best_loss) return;
  best_ = world.from_first(
      [&] { return find_best_step(job, *saved.checkpoint, checkpoint->is_snapshot()).string(); });
  saved.has_lost_best = best_.empty();
}

// A checkpoint takes the place of a snapshot only if it is newer, and only then are its bytes read.
void Setup::open_newest(Agent::Core& agent) {
  Group& world = agent.control();
  const int64_t kept = checkpoint ? checkpoint->manifest().step : -1;
  if (checkpoint) {
    const int64_t newest = std::stoll(world.from_first([&] {
      const std::vector<int64_t> steps = own_checkpoint_steps(output);
      return std::to_string(steps.empty() ? -1 : steps.front());
    }));
    if (newest >= 0 && newest <= kept) saved_step = newest;
    if (newest <= kept) return;
  }
  try {
    auto newest = Checkpoint::open_newest(output, world, agent.heartbeat());
    if (newest && newest->manifest().step > kept) checkpoint = std::move(newest);
  } catch (const Refusal&) {
    if (!checkpoint) throw;
    if (world.rank() == 0) notice("passing over the checkpoints, which are damaged");
  }
}

// The best step is checked now, so that its damage does not show only when the training is over.
void Setup::open_best(Agent::Core& agent) {
  const RunState& state = plan.state;
  if (best_.empty() || !state.evaluations.best_loss) return;
  if (best_ == output) {
    step_of_kept_model = state.evaluations.best_step;
    return;
  }
  carries_best_ = !lies_in(best_, output);
  try {
    if (best_ != checkpoint->folder()) Checkpoint::open(best_, agent.control(), agent.heartbeat());
  } catch (const DamagedCheckpoint& damage) {
    refuse(
        "{}: holds the best step so far and is damaged ({}); restore it, or move it away to choose "
        "the best from here on",
        best_.string(), damage.cause());
  }
}

// Returns rank 0's verdict on whether nothing is left to train, and then leaves the folder whole.
bool Setup::leave_if_finished() {
  const Saved& saved = plan.situation.saved;
  const std::string verdict = lock_->change([&](FolderOwner& owner) {
    if (!plan.has_nothing_left) {
      if (!checkpoint && !saved.restarted && resumes_in_place(job)) check_fresh_start(job);
      return "";
    }
    const FinishedRun& run = *saved.finished;
    if (!run.has_whole_model) write_model_again(output, run.ending.model.step);
    // A later command of the same batch script must not be taken for a restart of this one.
    if (auto earlier = RunRecord::read(output); earlier && saved.restarted) {
      earlier->earlier_starts = RunRecord::describe(job).earlier_starts;
      owner.write_record(*earlier);
    }
    return "finished";
  });
  return !verdict.empty();
}

fs::path Setup::find_saved_step(int64_t step) const {
  const fs::path own = checkpoint_path(output, step);
  return fs::exists(carried_path(own)) ? carried_path(own) : own;
}

RunRecord Setup::commit(Heartbeat& heartbeat) const {
  const RunState& state = plan.state;
  const Saved& saved = plan.situation.saved;
  const Layout& layout = plan.chosen.layout;
  RunRecord record = RunRecord::describe(job);
  record.launch_id = launch_id_;
  record.global_batch = state.global_batch;
  record.world_size = layout.mesh.world_size();
  record.strategy = name_of(layout.strategy);
  record.micro_batch_tokens = plan.chosen.micro_batch_tokens;
  record.fingerprint = state.fingerprint();
  lock_->change([&](FolderOwner& owner) {
    owner.renew();
    if (carries_best_) {
      carry_checkpoint(best_, checkpoint_path(output, state.evaluations.best_step),
                       [&] { heartbeat.enter(Phase::loading, 0); });
    }
    const bool is_restart = saved.restarted.has_value();
    const bool is_own = checkpoint && lies_in(checkpoint->folder(), output);
    if (const auto best =
            is_own && !is_restart ? find_former_best(*saved.checkpoint, state) : std::nullopt) {
      keep_former_best(output, *best);
    }
    const bool is_auto = job.output.resume == "auto";
    const auto model = find_final_model(output);
    const bool ends_sooner = model && plan.steps.value_or(0) < model->run_step;
    if (is_own || is_restart || (is_auto && !holds_model(output))) {
      record = owner.continue_run(record, is_own ? saved.step() : 0,
                                  /*goes_back=*/!is_restart && (!is_auto || ends_sooner));
    } else {
      record = owner.begin_run(record);
    }
    return "";
  });
  return record;
}

}  // namespace xlaunch
