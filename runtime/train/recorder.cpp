#include "runtime/train/recorder.h"

#include <algorithm>
#include <cmath>

#include "env/base/text.h"
#include "env/machine/machine.h"
#include "runtime/telemetry/run_files.h"
#include "runtime/train/setup.h"

namespace xlaunch {

namespace {

constexpr const char* the_history = "the run's history";
constexpr const char* the_events = "TensorBoard's events";

Start describe_start(const Setup& setup, const WorkerEnv& env, std::vector<std::string> hosts,
                     int64_t step, int64_t total_steps) {
  const Layout& layout = setup.plan.chosen.layout;
  const MemoryPlan& memory = setup.plan.chosen.memory;
  const std::optional<Checkpoint>& saved = setup.checkpoint;
  return {.time = seconds_since_epoch(),
          .step = step,
          .total_steps = total_steps,
          .job_id = get_variable(job_id_variable).value_or(""),
          .attempt = env.attempt,
          .source = !saved                 ? ""
                    : saved->is_snapshot() ? "snapshot"
                                           : "checkpoint",
          .state_time = saved ? saved->manifest().time : 0,
          .model = setup.inputs.model_name,
          .trained_parameters = setup.shape.parameter_count(),
          .data = setup.inputs.data_name,
          .device = setup.card ? setup.card->name : "cpu",
          .strategy = std::string(name_of(layout.strategy)),
          .shard_size = layout.mesh.shard,
          .tensor_size = layout.mesh.tensor,
          .expert_size = layout.mesh.expert,
          .context_size = layout.mesh.context,
          .precision = std::string(name_of(layout.policy.compute)),
          .recomputes = layout.policy.recomputed_of(all_layers) > 0,
          .global_batch_size = setup.plan.state.global_batch,
          .planned_bytes = memory.total(),
          .planned_parts = memory.parts(),
          .hosts = std::move(hosts),
          .nodes = env.node_count};
}

// The Trainer's tags, where it has one.
Scalars scalars_of(const Metrics& metrics) {
  Scalars scalars{{"train/loss", metrics.loss},
                  {"train/grad_norm", metrics.grad_norm.value_or(NAN)},
                  {"train/learning_rate", metrics.learning_rate},
                  {"train/epoch", metrics.epoch},
                  {"train/tokens_per_second", metrics.tokens_per_second}};
  if (metrics.loss_scale) scalars.emplace_back("train/loss_scale", *metrics.loss_scale);
  if (metrics.experts) {
    scalars.emplace_back("train/aux_loss", metrics.experts->balance_loss);
    scalars.emplace_back("train/busiest_expert", metrics.experts->busiest);
    scalars.emplace_back("train/idle_experts", metrics.experts->idle);
  }
  for (const auto& [name, value] : metrics.figures) scalars.emplace_back("train/" + name, value);
  if (metrics.eval_loss) scalars.emplace_back("eval/loss", *metrics.eval_loss);
  for (const auto& [name, value] : metrics.eval_figures) {
    scalars.emplace_back("eval/" + name, value);
  }
  return scalars;
}

Scalars scalars_of(const Sample& sample) {
  const Times times = sample.times();
  const int64_t peak = std::ranges::max(sample.ranks, {}, &RankSample::peak_bytes).peak_bytes();
  Scalars scalars{{"memory/peak_gib", std::ldexp(static_cast<double>(peak), -30)}};
  for (const Activity activity : activities) {
    scalars.emplace_back(fmt::format("time_share/{}", name_of(activity)),
                         times.share(times[activity]));
  }
  return scalars;
}

}  // namespace

Recorder::Recorder(const Setup& setup, const WorkerEnv& env, std::vector<std::string> hosts,
                   int64_t step, int64_t total_steps, Say say)
    : start_(describe_start(setup, env, std::move(hosts), step, total_steps)),
      owner_(setup.lock().owner()),
      say_(std::move(say)) {
  attempt(the_history, [&] { history_.emplace(setup.output, start_); });
  const WatchSpec& watch = setup.job.watch;
  if (!watch.tensorboard) return;
  const fs::path folder =
      watch.logging_dir.empty() ? setup.output / tensorboard_folder : fs::path(watch.logging_dir);
  attempt(the_events,
          [&] { events_.emplace(folder, setup.plan.state.is_step_open ? step : step + 1); });
}

void Recorder::add(const Sample& sample) {
  for (const SlowRank& slow : slow_ranks_.add(sample)) name_slow_rank(slow);
  std::optional<Sample> stretch;
  if (history_) {
    attempt(the_history, [&] { stretch = history_->add(sample, slow_ranks_.current()); });
  }
  if (!events_ || !stretch) return;
  attempt(the_events, [&] { events_->write(stretch->step, scalars_of(*stretch)); });
}

void Recorder::add(const Metrics& metrics) {
  if (events_) attempt(the_events, [&] { events_->write(metrics.step, scalars_of(metrics)); });
}

void Recorder::finish(std::string_view status) {
  if (history_) attempt(the_history, [&] { history_->finish(status); });
}

// Once for each rank, so that one on the edge does not fill the log.
void Recorder::name_slow_rank(const SlowRank& slow) {
  if (!named_ranks_.insert(slow.rank).second) return;
  say_(fmt::format("{}, and they wait for it; look for {}", describe(slow, start_.hosts),
                   likely_cause_of_slowness(start_)));
  if (history_) attempt(the_history, [&] { history_->note(slow); });
}

// A disk that is full now may have room later, so later writes are still tried.
void Recorder::attempt(const char* what, const std::function<void()>& write) {
  if (!owner_.is_held()) return;
  try {
    write();
  } catch (const std::runtime_error& error) {
    if (failed_.insert(what).second) {
      say_(fmt::format("training goes on with gaps in {}: {}", what, error.what()));
    }
  }
}

}  // namespace xlaunch
