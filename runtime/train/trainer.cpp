#include "runtime/train/trainer.h"

#include <cmath>
#include <future>
#include <limits>
#include <numeric>

#include "env/machine/gpu_errors.h"
#include "env/machine/machine.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/result.h"
#include "runtime/job/plan/schedule.h"
#include "runtime/train/arithmetic.h"
#include "runtime/train/checkpoints.h"
#include "runtime/train/model_loading.h"
#include "runtime/train/monitor.h"
#include "runtime/train/out_of_memory.h"
#include "runtime/train/reporter.h"
#include "runtime/train/token_work.h"

namespace xlaunch {

namespace {

using Every = Interval::Every;

// The longest round interval, up to transformers' 500, that gives a curve of fifty points.
double usual_logging_steps(int64_t total_steps) {
  for (const int64_t steps : {500, 250, 100, 50, 20, 10, 5, 2}) {
    if (total_steps >= 50 * steps) return static_cast<double>(steps);
  }
  return 1;
}

class Trainer {
 public:
  Trainer(Agent::Core& agent, const Setup& setup, Learner& learner)
      : agent_(agent),
        setup_(setup),
        output_(setup.job.output),
        learner_(learner),
        model_(setup.model.config, learner.parameters(), setup.job.adapter.trained_tokens),
        dealer_(model_, learner, agent.device()),
        state_(setup.state),
        order_(setup.job, setup.examples.size(), state_.global_batch, state_.position),
        total_steps_(setup.total_steps),
        schedule_(make_schedule(setup.job.schedule, total_steps_)),
        checkpoints_(setup.lock(), setup.job, learner) {
    if (setup.checkpoint) checkpoints_.adopt(*setup.checkpoint, best_step_to_keep());
    record_ = setup.commit(agent.heartbeat());
    reporter_.emplace(setup, agent, learner.step(), total_steps_);
  }

  int run() {
    agent_.catch_stop_signals();
    if (learner_.step() > total_steps_) {
      reporter_->say(
          fmt::format("the checkpoint is past the {} updates asked for, so it is the final model",
                      total_steps_));
    }
    if (setup_.held_out && !setup_.checkpoint) state_.evaluations.first_loss = evaluate();
    reporter_->start_clock();
    monitor_.emplace(agent_, setup_, *reporter_);
    // Whatever is interrupted changes nothing, and comes back here to find the request.
    for (;;) {
      const Requests requests = agent_.poll_requests();
      if (requests.stop_signal != 0) return interrupt(requests.stop_signal);
      if (requests.save) save_on_request();
      if (!state_.is_step_open && !is_over()) update();
      if (state_.is_step_open) {
        close_step();
      } else if (is_over() && finish()) {
        return 0;
      }
    }
  }

 private:
  bool has_lost_patience() const {
    return output_.patience && state_.evaluations.without_gain >= *output_.patience;
  }

  bool is_over() const { return learner_.step() >= total_steps_ || has_lost_patience(); }

  // For the step that has just been made.
  bool is_due(const Interval& interval) const {
    if (interval.unit == Every::epoch) return state_.position.row == 0;
    const double steps = interval.steps < 1
                             ? std::ceil(interval.steps * static_cast<double>(total_steps_))
                             : interval.steps;
    return interval.unit == Every::steps && learner_.step() % static_cast<int64_t>(steps) == 0;
  }

  bool is_evaluation_due() const {
    const double done = output_.evaluation.unit == Every::epoch
                            ? order_.epochs_done()
                            : static_cast<double>(learner_.step());
    return is_due(output_.evaluation) && done >= output_.eval_delay;
  }

  Work work_on(const std::vector<int64_t>& rows, std::optional<RandomKey> dropout) const {
    return dealer_.deal(setup_.examples, rows, setup_.micro_batch_tokens, dropout);
  }

  void update() {
    const int64_t step = learner_.step() + 1;
    monitor_->before_update(step);
    if (const auto made = make_update(step)) monitor_->after_update(*made);
  }

  // Empty if it is interrupted.
  std::optional<Sampler::Step> make_update(int64_t step) {
    const Span span({"update", {{{"step", step}}}});
    const std::vector<int64_t> rows = order_.peek();
    const RandomKey dropout = RandomKey(setup_.job.seed).fold("dropout").fold(step);
    Metrics metrics{.learning_rate = schedule_(learner_.applied_updates())};
    if (setup_.layout.policy.compute == DType::fp16) metrics.loss_scale = learner_.loss_scale();
    const Work work = work_on(rows, dropout);
    const auto result = learner_.update(work, metrics.learning_rate);
    if (!result) return std::nullopt;

    order_.advance();
    const int64_t tokens = count(*result, rows);
    metrics.grad_norm = result->grad_norm;
    metrics.skipped = !result->applied;
    state_.open_step = metrics;
    state_.is_step_open = true;
    return Sampler::Step{step, result->loss, metrics.learning_rate, tokens, work.own_tokens};
  }

  // Evaluates, logs and saves, as far as each is due.
  void close_step() {
    Metrics metrics = state_.open_step;
    metrics.step = learner_.step();
    metrics.epoch = order_.epochs_done();
    const bool is_last = learner_.step() == total_steps_;
    if (setup_.held_out && learner_.is_healthy() && (is_evaluation_due() || is_last)) {
      metrics.eval_loss = evaluate();
      if (!metrics.eval_loss) return;
      weigh(*metrics.eval_loss);
    }
    state_.is_step_open = false;
    const bool must_log =
        is_last || (metrics.step == 1 && output_.log_first_step) || metrics.eval_loss;
    Interval logging = output_.logging;
    if (logging.steps == 0) logging.steps = usual_logging_steps(total_steps_);
    if (logging.unit != Every::never && (is_due(logging) || must_log)) log(metrics);

    const bool saves_at_intervals =
        output_.saving.unit == Every::steps || output_.saving.unit == Every::epoch;
    if (is_due(output_.saving) || (saves_at_intervals && is_over())) is_save_owed_ = true;
    save_if_owed();
  }

  // Returns the update's tokens.
  int64_t count(const Update& update, const std::vector<int64_t>& rows) {
    int64_t tokens = 0;
    for (const int64_t row : rows) tokens += std::ssize(setup_.examples.input_ids(row));
    state_.tokens += tokens;
    state_.position = order_.position();
    if (std::isfinite(update.loss)) {
      state_.unlogged_loss += update.loss;
      ++state_.unlogged_updates;
      state_.first_loss = state_.first_loss.value_or(update.loss);
      state_.last_loss = update.loss;
      checkpoints_.confirm();
    }
    if (update.applied) sound_rows_ = rows;
    if (update.applied && !learner_.saver().published().empty()) drop_earlier_run();
    reporter_->progress(learner_.step(), update.loss, tokens);
    if (!learner_.is_healthy()) {
      reporter_->say(
          fmt::format("step {} was skipped: its loss or gradient is not finite", learner_.step()));
    }
    return tokens;
  }

  // For when this run's weights are saved and have proved sound. Deleting takes long.
  void drop_earlier_run() {
    if (dropping_.valid() || !setup_.lock().owner().is_held()) return;
    dropping_ = std::async(std::launch::async, drop_outgoing_run, setup_.output);
  }

  void log(Metrics metrics) {
    const auto updates = static_cast<double>(std::exchange(state_.unlogged_updates, 0));
    const double sum = std::exchange(state_.unlogged_loss, 0);
    metrics.loss = updates > 0 ? sum / updates : std::numeric_limits<double>::quiet_NaN();
    reporter_->log(metrics);
  }

  // Empty if it is interrupted.
  std::optional<double> evaluate() {
    std::vector<int64_t> rows(setup_.held_out->size());
    std::iota(rows.begin(), rows.end(), 0);
    const auto loss = learner_.evaluate(
        dealer_.deal(*setup_.held_out, std::move(rows), setup_.eval_batch_tokens, std::nullopt));
    if (!loss) return loss;
    state_.evaluations.last_loss = loss;
    state_.evaluations.last_step = learner_.step();
    reporter_->evaluated(learner_.step(), *loss);
    return loss;
  }

  void weigh(double loss) {
    Evaluations& evaluations = state_.evaluations;
    const double gain =
        evaluations.best_loss.value_or(std::numeric_limits<double>::infinity()) - loss;
    evaluations.without_gain = gain > output_.patience_threshold ? 0 : evaluations.without_gain + 1;
    if (gain > 0) {
      evaluations.best_loss = loss;
      evaluations.best_step = learner_.step();
      if (setup_.keeps_best()) is_save_owed_ = true;
    }
  }

  void save() {
    const Span span(Activity::saving);
    reporter_->sync_metrics();
    checkpoints_.save({.tensors = setup_.tensors, .driver_state = state_.serialize()},
                      setup_.companions, best_step_to_keep());
    is_save_owed_ = false;
  }

  // While the weights are in doubt, a save waits for the next sound update.
  void save_if_owed() {
    if (is_save_owed_ && learner_.is_healthy()) save();
  }

  std::optional<int64_t> best_step_to_keep() const {
    return setup_.keeps_best() ? std::optional(state_.evaluations.best_step) : std::nullopt;
  }

  std::string current_checkpoint() const { return checkpoint_path(setup_.output, learner_.step()); }

  void save_on_request() {
    is_save_owed_ = true;
    if (learner_.step() > 0) save_if_owed();
    reporter_->say(is_save_owed_ ? "saving after the next sound update, on request"
                                 : fmt::format("saving {} on request", current_checkpoint()));
  }

  int interrupt(int signal) {
    const bool saves = learner_.step() > 0;
    if (saves) save();
    if (learner_.is_healthy()) checkpoints_.confirm();
    checkpoints_.finish();
    reporter_->say(saves ? fmt::format("stopped, and saved {}; add --output_dir {} "
                                       "--resume_from_checkpoint auto to go on",
                                       current_checkpoint(), setup_.output.string())
                         : "stopped before the first update was complete");
    if (saves && holds_model(setup_.output)) {
      reporter_->say(
          fmt::format("the model in {0} is still the earlier one; `xlaunch export {0} FOLDER` "
                      "gives this run's result",
                      setup_.output.string()));
    }
    conclude({.status = Outcome::Status::interrupted});
    return 128 + signal;
  }

  // False if it is interrupted.
  bool finish() {
    const Evaluations& evaluations = state_.evaluations;
    // Ruined weights can give a finite loss, but no gradient.
    const bool ends_sound = learner_.is_healthy();
    if (!learner_.require_health(sound_rows_.empty()
                                     ? std::nullopt
                                     : std::optional(work_on(sound_rows_, std::nullopt)))) {
      return false;
    }
    if (setup_.held_out && (!evaluations.last_loss || evaluations.last_step != learner_.step())) {
      const auto loss = evaluate();
      if (!loss) return false;
      weigh(*loss);
    }
    save_if_owed();
    checkpoints_.finish();

    Outcome outcome{.eval_loss = setup_.held_out ? evaluations.last_loss : std::nullopt};
    if (learner_.step() < total_steps_) {
      outcome.status = Outcome::Status::stopped_early;
      reporter_->say(
          fmt::format("stopping early at step {}: held-out loss has not improved in {} evaluations",
                      learner_.step(), evaluations.without_gain));
    }
    const bool loads_best =
        output_.load_best && evaluations.best_loss && evaluations.best_step != learner_.step();
    const bool keeps_model = loads_best && setup_.step_of_kept_model == evaluations.best_step;
    if (loads_best) {
      if (!keeps_model) load_best();
      outcome.eval_loss = evaluations.best_loss;
    }
    if (learner_.applied_updates() == 0) {
      refuse("every update was skipped, so there is no trained model; {}",
             setup_.layout.policy.compute == DType::fp16
                 ? "lower --initial_scale_power, or train for more steps"
                 : "check that the examples have tokens to learn");
    }
    setup_.lock().renew();
    record_.final_model = {.step = loads_best ? evaluations.best_step : learner_.step(),
                           .run_step = learner_.step()};
    if (keeps_model) {
      keep_model();
    } else {
      export_model(/*has_checkpoint=*/loads_best);
    }
    checkpoints_.confirm();
    checkpoints_.finish();
    if (ends_sound) drop_earlier_run();
    if (dropping_.valid()) dropping_.wait();
    conclude(outcome);
    return true;
  }

  // If the model cannot be written, a checkpoint may yet keep the training.
  void export_model(bool has_checkpoint) {
    // The record arrives with the model, so that no kill can leave one without the other.
    Companions files = setup_.companions;
    files[record_file] = record_.serialize();
    try {
      learner_.export_model(setup_.tensors, setup_.output, files, &setup_.lock().owner());
    } catch (const Refusal& refusal) {
      if (has_checkpoint) throw;
      save();
      checkpoints_.finish();
      refuse("{}; {} holds the training, for `xlaunch export`", refusal.what(),
             current_checkpoint());
    }
  }

  void keep_model() {
    reporter_->say(
        fmt::format("the final model stays that of step {}, whose held-out loss was lowest",
                    state_.evaluations.best_step));
    setup_.lock().change([&](FolderOwner& owner) {
      owner.write_record(record_);
      return "";
    });
  }

  void load_best() {
    const fs::path folder = agent_.control().from_first(
        [&] { return setup_.find_saved_step(state_.evaluations.best_step).string(); });
    std::optional<Checkpoint> best;
    try {
      best = Checkpoint::open(folder, agent_.control(), agent_.heartbeat());
    } catch (const DamagedCheckpoint& damage) {
      save();
      checkpoints_.finish();
      refuse("{}, the best step, is lost ({}); {} holds the last, for `xlaunch export`",
             folder.string(), damage.cause(), current_checkpoint());
    }
    reporter_->say(fmt::format("the final model is that of step {}, whose held-out loss was lowest",
                               state_.evaluations.best_step));
    learner_.load_weights(*best->reader(weights_kind));
  }

  void conclude(Outcome outcome) {
    setup_.lock().renew();
    reporter_->sync_metrics();
    outcome.measured = monitor_->finish();
    Group& world = agent_.control();
    std::vector<double> peaks(world.size());
    peaks[world.rank()] =
        static_cast<double>(setup_.card ? gpu::card().peak_bytes : peak_memory_bytes());
    outcome.peak_bytes_by_rank = world.reduce_numbers(peaks, Reduction::sum);
    outcome.step = learner_.step();
    outcome.total_steps = total_steps_;
    outcome.skipped_updates = learner_.step() - learner_.applied_updates();
    outcome.saves = learner_.saver().published();
    reporter_->finish(state_, outcome);
  }

  Agent::Core& agent_;
  const Setup& setup_;
  const OutputSpec& output_;
  Learner& learner_;
  LanguageModel model_;
  TokenDealer dealer_;
  RunState state_;
  RunRecord record_;
  DataOrder order_;
  int64_t total_steps_;
  Schedule schedule_;
  Checkpoints checkpoints_;
  std::optional<Reporter> reporter_;
  std::optional<Monitor> monitor_;
  std::future<void> dropping_;
  bool is_save_owed_ = false;
  // Of the last update that was applied.
  std::vector<int64_t> sound_rows_;
};

}  // namespace

int train(Agent& agent, const JobSpec& job, const Inputs& inputs) {
  const Setup setup(agent.core(), job, inputs);
  if (setup.has_nothing_left) return 0;
  try {
    Learner learner(agent.core(), setup.shape, setup.layout, setup.job);
    choose_attention(setup, agent.device(), agent.rank());
    load_model(setup, learner, agent.core().heartbeat());
    return Trainer(agent.core(), setup, learner).run();
  } catch (const std::exception& error) {
    if (!setup.card || !says_gpu_is_full(error.what())) throw;
    refuse_for_memory(setup, agent.rank());
  }
}

}  // namespace xlaunch
