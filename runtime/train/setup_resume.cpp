// How a Setup treats what its output folder already holds.

#include <fmt/ranges.h>

#include "runtime/checkpoint/retention.h"
#include "runtime/telemetry/history.h"
#include "runtime/train/setup.h"

namespace xlaunch {
namespace {

void announce_changed_settings(const RunState& saved, const RunState& now) {
  const std::vector<std::string> changes = changed_settings(saved.settings, now.settings);
  if (!changes.empty()) {
    notice("settings changed since the checkpoint: {}", fmt::join(changes, ", "));
  }
}

}  // namespace

void Setup::find_checkpoint(Agent::Core& agent) {
  const auto check = [&](void (*rule)(const JobSpec&)) {
    agent.control().from_first([&] {
      if (!is_restart_) rule(job);
      return "";
    });
  };
  check(check_output_folder);
  const std::string& resume = job.output.resume;
  const bool takes_newest = resume == "auto" || is_restart_;
  if (takes_newest) {
    checkpoint = Checkpoint::open_newest(output, agent.control(), agent.heartbeat());
  }
  if (!checkpoint && !resume.empty() && resume != "auto") {
    checkpoint = Checkpoint::open(resume, agent.control(), agent.heartbeat());
  }
  if (checkpoint || !takes_newest) return;
  check(check_fresh_start);
  if (agent.env().rank == 0) {
    notice("{} holds no whole checkpoint, so training starts from the beginning", output.string());
  }
}

void Setup::continue_state(bool speaks) {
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
          "{}: was trained on other examples than {} now gives; restore the data and its settings, "
          "or add --ignore_data_skip to go on with these from their beginning",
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
  } else if (keeps_best() && evaluations.best_loss &&
             !fs::exists(find_saved_step(evaluations.best_step))) {
    say(fmt::format("the best step so far, {}, has no checkpoint; the best is chosen from here on",
                    evaluations.best_step));
    evaluations.best_loss.reset();
  }
  saved->data_fingerprint = state.data_fingerprint;
  saved->held_out_fingerprint = state.held_out_fingerprint;
  saved->settings = state.settings;
  state = std::move(*saved);
}

bool Setup::keeps_best() const {
  return job.output.load_best || job.output.saving.unit == Interval::Unit::best;
}

fs::path Setup::find_saved_step(int64_t step) const {
  const fs::path own = checkpoint_path(output, step);
  const bool began_elsewhere = !job.output.resume.empty() && !resumes_in_place(job);
  return began_elsewhere && !fs::exists(own)
             ? checkpoint_path(fs::path(job.output.resume) / "..", step)
             : own;
}

// Afterwards every whole checkpoint in the folder is one of this run, so the newest is the one to
// resume. The record comes after, because a restart that finds it relies on that.
void Setup::commit(Group& world) const {
  world.from_first([&] {
    if (!is_restart_ && !resumes_in_place(job)) {
      for (const int64_t step : checkpoint_steps(output)) {
        remove_checkpoint(checkpoint_path(output, step));
      }
      fs::remove(output / metrics_file);
      clear_history(output);
    } else if (!is_restart_ && job.output.resume != "auto") {
      const int64_t step = checkpoint->manifest().step;
      if (const auto folder = set_aside_after(output, step)) {
        notice("the checkpoints after step {} were moved to {}", step, folder->string());
      }
    }
    record.write(output);
    fs::remove(output / summary_file);
    return "";
  });
}

}  // namespace xlaunch
