#include "runtime/train/trainer.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "env/machine.h"
#include "runtime/checkpoint/model_writer.h"
#include "runtime/spec/schedule.h"
#include "runtime/train/checkpoints.h"
#include "runtime/train/reporter.h"
#include "runtime/train/token_work.h"

namespace xlaunch {

namespace {

using Unit = Interval::Unit;

class Trainer {
 public:
  Trainer(Agent::Core& agent, const Setup& setup, Learner& learner)
      : agent_(agent),
        setup_(setup),
        output_(setup.job.output),
        learner_(learner),
        model_(setup.model.config, learner.parameters()),
        dealer_(model_, learner, agent.device()),
        state_(setup.state),
        order_(setup.job, setup.examples.size(), state_.global_batch, state_.position),
        total_steps_(setup.job.batch.max_steps > 0
                         ? setup.job.batch.max_steps
                         : learner.step() + order_.updates_until(setup.job.batch.epochs)),
        schedule_(make_schedule(setup.job.schedule, total_steps_)),
        checkpoints_(setup.output, setup.job, learner, agent.env().rank == 0) {
    if (setup.checkpoint) checkpoints_.adopt(*setup.checkpoint, best_step_to_keep());
    setup.commit(agent.control());
    reporter_.emplace(setup, agent.env().rank == 0, learner.step(), total_steps_);
  }

  int run() {
    agent_.poll_stop_signal();
    if (setup_.held_out && !setup_.checkpoint) state_.first_eval_loss = evaluate();
    reporter_->start_clock();
    for (;;) {
      const Requests requests = agent_.poll_requests();
      if (requests.stop_signal != 0) return interrupt(requests.stop_signal);
      if (requests.save) save_on_request();
      if (is_over()) return finish();
      train_step();
    }
  }

 private:
  bool has_lost_patience() const {
    return output_.patience && state_.evaluations_without_gain >= *output_.patience;
  }

  bool is_over() const { return learner_.step() >= total_steps_ || has_lost_patience(); }

  // For the step that has just been made.
  bool is_due(const Interval& interval) const {
    if (interval.unit == Unit::epoch) return state_.position.row == 0;
    const double steps = interval.steps < 1
                             ? std::ceil(interval.steps * static_cast<double>(total_steps_))
                             : interval.steps;
    return interval.unit == Unit::steps && learner_.step() % static_cast<int64_t>(steps) == 0;
  }

  // Changes nothing if it is interrupted.
  void train_step() {
    const std::vector<int64_t> rows = order_.peek();
    const RandomKey dropout = RandomKey(setup_.job.seed).fold("dropout").fold(learner_.step() + 1);
    Metrics metrics{.step = learner_.step() + 1,
                    .learning_rate = schedule_(learner_.applied_updates())};
    if (setup_.layout.policy.compute == DType::fp16) metrics.loss_scale = learner_.loss_scale();
    const auto update =
        learner_.update(dealer_.deal(setup_.examples, rows, setup_.micro_batch_tokens, dropout),
                        metrics.learning_rate);
    if (!update) return;

    order_.advance();
    count(*update, rows);
    metrics.grad_norm = update->grad_norm;
    metrics.skipped = !update->applied;
    metrics.epoch = order_.epochs_done();

    const bool is_last = learner_.step() == total_steps_;
    bool is_best = false;
    if (setup_.held_out && learner_.is_healthy() && (is_due(output_.evaluation) || is_last)) {
      metrics.eval_loss = evaluate();
      is_best = metrics.eval_loss && weigh(*metrics.eval_loss);
    }
    const bool must_log =
        is_last || (metrics.step == 1 && output_.log_first_step) || metrics.eval_loss;
    if (output_.logging.unit != Unit::never && (is_due(output_.logging) || must_log)) log(metrics);

    const bool saves_at_intervals =
        output_.saving.unit == Unit::steps || output_.saving.unit == Unit::epoch;
    const bool keeps_best = output_.load_best || output_.saving.unit == Unit::best;
    if (is_due(output_.saving) || (saves_at_intervals && is_over()) || (keeps_best && is_best))
      save();
  }

  void count(const Update& update, const std::vector<int64_t>& rows) {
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
    reporter_->progress(learner_.step(), update.loss, tokens);
    if (!learner_.is_healthy())
      reporter_->say(
          fmt::format("step {} was skipped: its loss or gradient is not finite", learner_.step()));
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
    state_.last_eval_loss = loss;
    state_.last_eval_step = learner_.step();
    reporter_->evaluated(learner_.step(), *loss);
    return loss;
  }

  // Returns whether this held-out loss is the lowest so far.
  bool weigh(double loss) {
    const double gain =
        state_.best_eval_loss.value_or(std::numeric_limits<double>::infinity()) - loss;
    state_.evaluations_without_gain =
        gain > output_.patience_threshold ? 0 : state_.evaluations_without_gain + 1;
    if (gain > 0) {
      state_.best_eval_loss = loss;
      state_.best_step = learner_.step();
    }
    return gain > 0;
  }

  // False if there is nothing worth saving.
  bool save() {
    if (learner_.step() == 0 || !learner_.is_healthy()) return false;
    reporter_->sync_metrics();
    checkpoints_.save({.run_id = setup_.record.run_id,
                       .tensors = setup_.tensors,
                       .driver_state = state_.serialize()},
                      companions_in(setup_.model.folder), best_step_to_keep());
    return true;
  }

  std::optional<int64_t> best_step_to_keep() const {
    return output_.load_best ? std::optional(state_.best_step) : std::nullopt;
  }

  std::string current_checkpoint() const { return checkpoint_path(setup_.output, learner_.step()); }

  void save_on_request() {
    reporter_->say(save() ? fmt::format("saving {} on request", current_checkpoint())
                          : "not saving on request: there is no sound update to save");
  }

  int interrupt(int signal) {
    const bool saved = save();
    if (saved) checkpoints_.confirm();
    checkpoints_.finish();
    reporter_->say(saved ? fmt::format("stopped, and saved {}; add --output_dir {} "
                                       "--resume_from_checkpoint auto to go on",
                                       current_checkpoint(), setup_.output.string())
                         : "stopped with no new update to save");
    conclude({.status = Outcome::Status::interrupted});
    return 128 + signal;
  }

  int finish() {
    checkpoints_.finish();
    learner_.require_health();
    Outcome outcome;
    if (learner_.step() < total_steps_) {
      outcome.status = Outcome::Status::stopped_early;
      reporter_->say(
          fmt::format("stopping early at step {}: held-out loss has not improved in {} evaluations",
                      learner_.step(), state_.evaluations_without_gain));
    }
    // A run that was stopped during its last evaluation still owes it.
    if (setup_.held_out && (!state_.last_eval_loss || state_.last_eval_step != learner_.step())) {
      const auto loss = evaluate();
      if (!loss) return interrupt(agent_.poll_stop_signal());
      weigh(*loss);
    }
    if (setup_.held_out) outcome.eval_loss = state_.last_eval_loss;
    if (output_.load_best && state_.best_eval_loss && state_.best_step != learner_.step()) {
      load_best();
      outcome.eval_loss = state_.best_eval_loss;
    }
    if (learner_.applied_updates() == 0)
      reporter_->say("every update was skipped, so the model is unchanged");
    learner_.export_model(setup_.tensors, setup_.output, setup_.model.folder);
    checkpoints_.confirm();
    checkpoints_.finish();
    conclude(outcome);
    return 0;
  }

  void load_best() {
    const fs::path folder = setup_.find_saved_step(state_.best_step);
    reporter_->say(fmt::format("the final model is that of step {}, whose held-out loss was lowest",
                               state_.best_step));
    learner_.load_weights(
        *Checkpoint::open(folder, agent_.control(), agent_.heartbeat()).reader(weights_kind));
  }

  void conclude(Outcome outcome) {
    Group& world = agent_.control();
    std::vector<double> peaks(world.size());
    peaks[world.rank()] = static_cast<double>(peak_memory_bytes());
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
  DataOrder order_;
  int64_t total_steps_;
  Schedule schedule_;
  Checkpoints checkpoints_;
  std::optional<Reporter> reporter_;
};

}  // namespace

int train(Agent& agent, const JobSpec& job, const Inputs& inputs) {
  const Setup setup(agent.core(), job, inputs);
  Learner learner(agent.core(), setup.shape, setup.layout, setup.job);
  if (setup.checkpoint) {
    learner.restore(*setup.checkpoint);
  } else {
    learner.load_weights(SliceReader(setup.model.weights));
  }
  return Trainer(agent.core(), setup, learner).run();
}

}  // namespace xlaunch
