#include "runtime/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "env/machine/gpus.h"
#include "env/machine/machine.h"
#include "runtime/blocks/experts/balance.h"
#include "runtime/engine/stream_clock.h"
#include "runtime/job/plan/schedule.h"
#include "runtime/train/attention_choice.h"
#include "runtime/train/cadence.h"
#include "runtime/train/courses/course.h"
#include "runtime/train/held_out_answers.h"
#include "runtime/train/model_loading.h"
#include "runtime/train/out_of_memory.h"
#include "runtime/train/profiler.h"
#include "runtime/train/reporter.h"
#include "runtime/train/results.h"
#include "runtime/train/safeguard.h"
#include "runtime/train/tally.h"

namespace xlaunch {

namespace {

// The training loop: it makes updates, and between them evaluates, logs and obeys signals.
class Trainer {
 public:
  Trainer(Agent::Core& agent, const Setup& setup, Learner& learner)
      : agent_(agent),
        setup_(setup),
        output_(setup.job.output),
        learner_(learner),
        model_(setup.model.config, learner.parameters(), setup.job.adapter.trained_tokens),
        state_(setup.plan.state),
        order_(setup.job, setup.examples.size(), state_.global_batch, state_.position),
        total_steps_(setup.plan.steps.value_or(0)),
        schedule_(make_schedule(setup.job.schedule, total_steps_)),
        results_(setup, learner, state_, reporter_),
        reporter_(setup, agent, learner.steps(), total_steps_),
        course_(make_course({setup, learner, model_, reporter_, state_})),
        answers_({setup, learner, model_, reporter_, state_}),
        safeguard_(setup, learner, results_, reporter_) {}

  int run() {
    agent_.catch_stop_signals();
    if (learner_.steps() > total_steps_) {
      reporter_.say(
          fmt::format("the checkpoint is past the {} updates asked for, so it is the final model",
                      total_steps_));
    }
    const bool has_begun = course_->begin();
    if (has_begun && setup_.held_out && !setup_.checkpoint) {
      state_.evaluations.first_loss = evaluate_held_out();
      state_.evaluations.first_figures = state_.evaluations.last_figures;
    }
    safeguard_.begin();
    reporter_.start_clock();
    timeline_.emplace(agent_.device().is_cuda() ? make_stream_clock(agent_.device()) : nullptr);
    profiler_.emplace(setup_, *timeline_, agent_.control(), reporter_);
    tally_.emplace(agent_);
    try {
      return loop();
    } catch (const Refusal&) {
      // What has led to such weights is no result to keep.
      if (!learner_.is_healthy()) safeguard_.discard();
      throw;
    }
  }

 private:
  // Work that a stop signal cuts short changes nothing, and the next poll finds that signal.
  int loop() {
    for (;;) {
      Safeguard::Ballot ballot = safeguard_.cast();
      const Requests requests = agent_.poll_requests(ballot);
      if (requests.stop_signal != 0) return interrupt(requests.stop_signal);
      safeguard_.follow(ballot, /*may_take=*/learner_.is_healthy() && !requests.save &&
                                    !state_.is_step_open && !is_over());
      if (requests.save) results_.save_on_request();
      if (!state_.is_step_open && !is_over()) update();
      if (state_.is_step_open) {
        close_step();
      } else if (is_over() && finish()) {
        return 0;
      }
    }
  }

  bool has_lost_patience() const {
    return output_.patience && state_.evaluations.without_gain >= *output_.patience;
  }

  bool is_over() const { return learner_.steps() >= total_steps_ || has_lost_patience(); }

  void update() {
    const int64_t step = learner_.steps() + 1;
    profiler_->before_update(step);
    const auto made = make_update(step);
    if (!made) return;
    reporter_.record(tally_->add(*made, timeline_->take()));
    profiler_->after_update(step);
  }

  // Empty if it is interrupted.
  std::optional<Tally::Step> make_update(int64_t step) {
    const Span span({"update", {{{"step", step}}}});
    const std::vector<int64_t> rows = order_.peek();
    Metrics metrics{.learning_rate = schedule_(learner_.applied_updates())};
    if (setup_.plan.chosen.layout.policy.compute == DType::fp16) {
      metrics.loss_scale = learner_.loss_scale();
    }
    Assignment assignment{
        .step = step,
        .learning_rate = metrics.learning_rate,
        .pool = make_routing_pool(setup_.model.config, setup_.plan.balance_weight)};
    if (!setup_.job.objective.disables_dropout) {
      assignment.dropout = RandomKey(setup_.job.seed).fold("dropout").fold(step);
    }
    const auto taught = course_->teach(order_, assignment);
    if (!taught) return std::nullopt;

    const Update& update = taught->update;
    count(*taught, rows);
    metrics.grad_norm = update.grad_norm;
    metrics.skipped = !update.applied;
    if (assignment.pool && assignment.pool->totals.defined()) {
      metrics.experts = count_experts(update, *assignment.pool);
    }
    state_.open_step = metrics;
    state_.is_step_open = true;
    return Tally::Step{step, update.loss, metrics.learning_rate, taught->tokens,
                       taught->own_tokens.computed};
  }

  // Evaluates, logs and saves, as far as each is due.
  void close_step() {
    Metrics metrics = state_.open_step;
    metrics.step = learner_.steps();
    // As in transformers, all of a stream that is used counts as one epoch.
    metrics.epoch = setup_.job.data.streams
                        ? static_cast<double>(metrics.step) / static_cast<double>(total_steps_)
                        : order_.epochs_done();
    const Cadence cadence{output_, metrics.step, total_steps_, metrics.epoch,
                          /*ends_epoch=*/state_.position.row == 0 && state_.position.uses == 0};
    if (setup_.held_out && learner_.is_healthy() && cadence.evaluates()) {
      metrics.eval_loss = evaluate_held_out();
      if (!metrics.eval_loss) return;
      metrics.eval_figures = state_.evaluations.last_figures;
      weigh(*metrics.eval_loss);
    }
    state_.is_step_open = false;
    if (cadence.logs(metrics.eval_loss.has_value())) log(metrics);
    if (cadence.saves(is_over())) results_.owe_save();
    results_.save_if_owed();
  }

  void count(const Taught& taught, const std::vector<int64_t>& rows) {
    const Update& update = taught.update;
    state_.tokens += taught.tokens;
    own_tokens_ += taught.own_tokens;
    state_.unlogged_figures.add(taught.figures);
    state_.position = order_.position();
    if (std::isfinite(update.loss)) {
      state_.unlogged_loss += update.loss;
      ++state_.unlogged_updates;
      state_.first_loss = state_.first_loss.value_or(update.loss);
      state_.last_loss = update.loss;
    }
    if (update.applied) sound_rows_ = rows;
    results_.after_update(update);
    reporter_.progress(learner_.steps(), update.loss, taught.tokens);
    if (!learner_.is_healthy()) {
      reporter_.say(
          fmt::format("step {} was skipped: its loss or gradient is not finite", learner_.steps()));
    }
  }

  // The balance loss is left for log(), which takes its mean as it does that of the loss.
  ExpertMetrics count_experts(const Update& update, const Pool& pool) {
    const Balance balance = Balance::of(pool, setup_.model.config);
    if (std::isfinite(update.loss)) state_.unlogged_balance_loss += balance.loss;
    return {.busiest = balance.busiest, .idle = balance.idle};
  }

  void log(Metrics metrics) {
    const auto updates = static_cast<double>(std::exchange(state_.unlogged_updates, 0));
    const double sum = std::exchange(state_.unlogged_loss, 0);
    metrics.loss = updates > 0 ? sum / updates : std::numeric_limits<double>::quiet_NaN();
    const double balance_sum = std::exchange(state_.unlogged_balance_loss, 0);
    if (metrics.experts) metrics.experts->balance_loss = balance_sum / updates;
    metrics.figures = state_.unlogged_figures.take();
    reporter_.show(metrics.step, course_->specimens());
    reporter_.log(metrics);
  }

  // Empty if it is interrupted.
  std::optional<double> evaluate_held_out() {
    auto exam = course_->examine_held_out();
    if (!exam || !answers_.show()) return std::nullopt;
    reporter_.evaluated(learner_.steps(), exam->loss, exam->figures);
    // A checkpoint's JSON has no place for these.
    std::erase_if(exam->figures, [](const auto& figure) { return !std::isfinite(figure.second); });
    state_.evaluations.last_loss = exam->loss;
    state_.evaluations.last_figures = std::move(exam->figures);
    state_.evaluations.last_step = learner_.steps();
    return exam->loss;
  }

  void weigh(double loss) {
    Evaluations& evaluations = state_.evaluations;
    const double gain =
        evaluations.best_loss.value_or(std::numeric_limits<double>::infinity()) - loss;
    evaluations.without_gain = gain > output_.patience_threshold ? 0 : evaluations.without_gain + 1;
    if (gain > 0) {
      evaluations.best_loss = loss;
      evaluations.best_figures = evaluations.last_figures;
      evaluations.best_step = learner_.steps();
      if (keeps_best(setup_.job)) results_.owe_save();
    }
  }

  int interrupt(int signal) {
    results_.save_at_stop();
    conclude({.status = Outcome::Status::interrupted});
    return 128 + signal;
  }

  // False if it is interrupted.
  bool finish() {
    const Evaluations& evaluations = state_.evaluations;
    // Ruined weights can give a finite loss, but no gradient.
    const bool ends_sound = learner_.is_healthy();
    std::optional<double> retried_loss;
    if (!ends_sound && !sound_rows_.empty()) {
      const auto exam = course_->examine(setup_.examples, sound_rows_);
      if (!exam) return false;
      retried_loss = exam->loss;
    }
    learner_.require_health(retried_loss);
    if (setup_.held_out && (!evaluations.last_loss || evaluations.last_step != learner_.steps())) {
      const auto loss = evaluate_held_out();
      if (!loss) return false;
      weigh(*loss);
    }
    results_.finish_saving();

    Outcome outcome{.eval_loss = setup_.held_out ? evaluations.last_loss : std::nullopt};
    if (learner_.steps() < total_steps_) {
      outcome.status = Outcome::Status::stopped_early;
      reporter_.say(
          fmt::format("stopping early at step {}: held-out loss has not improved in {} evaluations",
                      learner_.steps(), evaluations.without_gain));
    }
    if (results_.wants_best_model()) {
      outcome.eval_loss = evaluations.best_loss;
      outcome.eval_figures = evaluations.best_figures;
    } else {
      outcome.eval_figures = evaluations.last_figures;
      outcome.answers = answers_.before_and_after();
    }
    results_.write_final_model(ends_sound);
    conclude(outcome);
    return true;
  }

  void conclude(Outcome outcome) {
    setup_.lock().renew();
    reporter_.sync_metrics();
    reporter_.record(tally_->flush());
    profiler_->finish();
    Group& world = agent_.control();
    std::vector<double> peaks(world.size());
    peaks[world.rank()] =
        static_cast<double>(setup_.card ? gpu::card().peak_bytes : peak_memory_bytes());
    outcome.peak_bytes_by_rank = world.reduce_numbers(peaks, Reduction::sum);
    const std::vector<double> tokens = world.reduce_numbers(
        {static_cast<double>(own_tokens_.in_rows), static_cast<double>(own_tokens_.computed)},
        Reduction::sum);
    outcome.prefix_saving = (tokens[0] - tokens[1]) / std::max(tokens[0], 1.0);
    outcome.step = learner_.steps();
    outcome.skipped_updates = learner_.steps() - learner_.applied_updates();
    outcome.saves = learner_.saver().published();
    outcome.snapshots = safeguard_.figures();
    reporter_.finish(state_, outcome);
    safeguard_.discard();
  }

  Agent::Core& agent_;
  const Setup& setup_;
  const OutputSpec& output_;
  Learner& learner_;
  LanguageModel model_;
  RunState state_;
  DataOrder order_;
  int64_t total_steps_;
  Schedule schedule_;
  // Before the reporter, which writes to the folder that this makes the run's own.
  Results results_;
  Reporter reporter_;
  std::unique_ptr<Course> course_;
  HeldOutAnswers answers_;
  Safeguard safeguard_;
  // These measure the loop from its start. They are called only while no span is open.
  std::optional<Timeline> timeline_;
  std::optional<Profiler> profiler_;
  std::optional<Tally> tally_;
  // Of the last update that was applied.
  std::vector<int64_t> sound_rows_;
  // Since this start.
  TokenCount own_tokens_;
};

}  // namespace

int train(Agent& agent, const JobSpec& job, const Inputs& inputs) {
  const Setup setup(agent.core(), job, inputs);
  if (setup.plan.has_nothing_left) return 0;
  try {
    Learner learner(agent.core(), setup.shape, setup.plan.chosen.layout, setup.job);
    choose_attention(setup, agent.device(), agent.rank());
    load_model(setup, learner, agent.core().heartbeat());
    return Trainer(agent.core(), setup, learner).run();
  } catch (const std::exception& error) {
    if (!setup.card || !says_gpu_is_full(error.what())) throw;
    refuse_for_memory(setup, agent.rank());
  }
}

}  // namespace xlaunch
