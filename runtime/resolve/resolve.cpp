#include "runtime/resolve/resolve.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/adapter/packed_base.h"
#include "runtime/job/model/expert_shapes.h"
#include "runtime/job/plan/batches.h"
#include "runtime/resolve/precision.h"

namespace xlaunch {
namespace {

template <class... Args>
void announce(Plan& plan, fmt::format_string<Args...> format, Args&&... args) {
  plan.notices.push_back({Notice::Kind::start, fmt::format(format, std::forward<Args>(args)...)});
}

// The first objection stands. Each is about the checkpoint, and follows its name.
template <class... Args>
void object(Plan& plan, fmt::format_string<Args...> format, Args&&... args) {
  if (plan.objection) return;
  plan.objection = fmt::format("{}: {}", plan.situation.saved.checkpoint->folder.string(),
                               fmt::format(format, std::forward<Args>(args)...));
}

// A new run trains the tokens that the prepare step chose, and a resumed run those that it has.
void choose_trained_tokens(Plan& plan) {
  constexpr const char* setting = "trainable_token_indices";
  Situation& given = plan.situation;
  std::vector<int64_t>& tokens = given.job.adapter.trained_tokens;
  if (given.inputs) tokens = given.inputs->trained_tokens;
  const std::optional<SavedRun>& saved = given.saved.checkpoint;
  if (!given.job.adapter.is_used || !saved || !saved->trained_tokens) return;

  const std::vector<int64_t> fresh = std::exchange(tokens, *saved->trained_tokens);
  // Without the weights, there is no telling which tokens a new run would train.
  if (tokens == fresh || given.model_fingerprint.empty()) return;
  if (given.job.settings.has(setting)) {
    object(plan, "trains the rows of other tokens than {}; leave that out to go on with those",
           given.job.settings.describe(setting));
  }
  announce(plan,
           "the checkpoint trains the rows of {} tokens where a new run would train {}, and it "
           "goes on so; to train those too, export it and give it as --adapter_name_or_path",
           tokens.size(), fresh.size());
}

// Drops from the checkpoint's state whatever was true only of other examples.
void compare_inputs(Plan& plan, const Inputs& inputs) {
  const Situation& given = plan.situation;
  RunState& state = plan.state;
  if (!given.model_fingerprint.empty() && state.model_fingerprint != given.model_fingerprint) {
    const ObjectiveSpec& objective = given.job.objective;
    // A reward model's head and padding token are part of its fingerprint, and so is a teacher.
    const std::string besides =
        objective.kind == ObjectiveKind::distill  ? " with the teacher " + objective.teacher
        : objective.kind == ObjectiveKind::reward ? " as a reward model with this padding token"
                                                  : "";
    object(plan,
           "was trained from another model than {}{}; name that model, or choose another "
           "--output_dir",
           inputs.model_name, besides);
  }
  if (state.data_fingerprint != inputs.train_fingerprint) {
    if (!given.job.output.ignore_data_skip) {
      object(plan,
             "was trained on other examples than {} now gives, because the data, its settings or "
             "the way xlaunch reads it has changed; restore them, or add --ignore_data_skip to go "
             "on from its weights and optimizer state, with these examples from their beginning",
             inputs.data_name);
    }
    announce(plan, "the examples have changed, so they start from their beginning");
    state.position = {};
    // Under this objective it is the place in a stream.
    if (given.job.objective.kind == ObjectiveKind::sft) state.course.clear();
  }
  Evaluations& evaluations = state.evaluations;
  if (state.held_out_fingerprint != inputs.eval_fingerprint) {
    if (evaluations.last_loss) {
      announce(plan, "the held-out examples have changed, so their earlier losses no longer count");
    }
    evaluations = {};
  } else if (given.saved.has_lost_best) {
    announce(plan, "the best step so far, {}, has no checkpoint; the best is chosen from here on",
             evaluations.best_step);
    evaluations.best_loss.reset();
  }
}

// The optimizer's state, the reference and the held-out losses all belong to one objective.
void compare_objectives(Plan& plan) {
  const auto named = plan.state.settings.find("objective");
  const std::string earlier =
      named == plan.state.settings.end() ? "sft" : to_lower(trim(named->second));
  const std::string_view now = name_of(plan.situation.job.objective.kind);
  if (earlier == now) return;
  object(plan,
         "was trained with --objective {}; to go on from its weights with {}, export it and give "
         "that as --model_name_or_path, with another --output_dir",
         earlier, now);
}

void choose_start(Plan& plan) {
  const Situation& given = plan.situation;
  RunState& state = plan.state;
  SettingTexts settings = RunRecord::settings_of(given.job);
  if (given.saved.checkpoint) {
    state = given.saved.checkpoint->state;
    compare_objectives(plan);
    if (const auto changes = changed_settings(state.settings, settings); !changes.empty()) {
      announce(plan, "settings changed since the checkpoint: {}", fmt::join(changes, ", "));
    }
    if (given.inputs) compare_inputs(plan, *given.inputs);
  }
  state.settings = std::move(settings);
  state.model_fingerprint = given.model_fingerprint;
  if (!given.inputs) return;
  state.data_fingerprint = given.inputs->train_fingerprint;
  state.held_out_fingerprint = given.inputs->eval_fingerprint;
}

// The global batch defines the result, so it outlasts any change in the number of ranks. For that
// reason too, one that is given on resuming need not be the product of the other numbers.
int64_t choose_global_batch(Plan& plan, int64_t teams) {
  const JobSpec& job = plan.situation.job;
  const Saved& saved = plan.situation.saved;
  if (saved.restarted) return saved.restarted->global_batch;
  if (!saved.checkpoint) {
    // A job may be planned before the checkpoint that it names exists.
    return names_checkpoint(job) && job.batch.global ? *job.batch.global
                                                     : global_batch_size(job, teams);
  }
  const int64_t kept = saved.checkpoint->state.global_batch;
  if (job.batch.global && *job.batch.global != kept) {
    announce(plan, "the global batch changes from {} to {}", kept, *job.batch.global);
  } else if (!job.batch.global && kept != global_batch_size(job, teams)) {
    announce(plan,
             "keeping the checkpoint's global batch of {}; --global_batch_size would change it",
             kept);
  }
  return job.batch.global.value_or(kept);
}

std::optional<int64_t> count_steps(const Plan& plan) {
  const Situation& given = plan.situation;
  std::optional<int64_t> steps;
  if (given.inputs) {
    steps = given.saved.step() + updates_left(given.job, given.inputs->train_size.examples,
                                              plan.state.global_batch, plan.state.position);
  }
  return given.job.batch.max_steps > 0 ? given.job.batch.max_steps : steps;
}

// Whether `run` is the one that the job asks for, and has gone as far as is asked.
bool is_all_done(const Plan& plan, const FinishedRun& run, int64_t steps) {
  const JobSpec& job = plan.situation.job;
  const Saved& saved = plan.situation.saved;
  const Evaluations& evaluations = plan.state.evaluations;
  const auto [model_step, last] = run.ending.model;

  // A lost model is written again only from a checkpoint that has been checked.
  const bool is_best =
      keeps_best(job) && evaluations.best_loss && evaluations.best_step == model_step;
  const bool is_checked = saved.checkpoint && (model_step == saved.step() || is_best);
  if (!run.has_whole_model && !(run.has_checkpoint && is_checked)) return false;

  if (saved.step() > last || (saved.step() < last && !saved.takes_newest(job))) return false;
  if (saved.checkpoint) {
    // Fewer updates than were made, from a checkpoint before them, are another course.
    if (saved.step() < steps && steps < last) return false;
  } else if ((job.output.overwrite && !saved.restarted) ||
             run.fingerprint != plan.state.fingerprint()) {
    return false;
  }
  const std::optional<int64_t>& spent = run.ending.spent_patience;
  const bool lacks_patience = spent && job.output.patience && *job.output.patience <= *spent &&
                              (!saved.checkpoint || evaluations.best_loss);
  return steps <= last || lacks_patience;
}

void look_for_ending(Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const Saved& saved = plan.situation.saved;
  plan.has_nothing_left =
      saved.finished && plan.steps && is_all_done(plan, *saved.finished, *plan.steps);
  if (plan.has_nothing_left) {
    const Ending& ending = saved.finished->ending;
    announce(plan, "nothing is left to train: the run in {} {} at step {}, and stays as it is; {}",
             job.output.folder, ending.spent_patience ? "stopped early" : "finished",
             ending.model.run_step,
             !saved.checkpoint       ? "it has no checkpoint to go on from"
             : ending.spent_patience ? "raise --early_stopping_patience to go on"
                                     : "raise --max_steps or --num_train_epochs to go on");
  } else if (saved.takes_newest(job) && !saved.checkpoint) {
    announce(plan, "{} holds no checkpoint of this job, so training starts from the beginning",
             job.output.folder);
  }
}

double choose_balance_weight(Plan& plan) {
  constexpr const char* setting = "router_aux_loss_coef";
  const JobSpec& job = plan.situation.job;
  const ModelConfig& model = plan.situation.model;
  if (most_experts(model.blocks) > 0) {
    if (job.settings.has(setting)) return job.balance_weight;
    // As in TRL.
    const ObjectiveKind kind = job.objective.kind;
    const bool goes_without = kind == ObjectiveKind::reward || kind == ObjectiveKind::distill;
    return goes_without ? 0 : model.balance_weight;
  }
  if (job.settings.has(setting) && job.balance_weight > 0) {
    announce(plan, "{} has no effect: this {} model has no experts", job.settings.describe(setting),
             model.model_type);
  }
  return 0;
}

// An elastic job that restarts on another number of ranks spreads its experts, and splits its rows,
// over those it can.
void follow_data_ranks(Plan& plan) {
  Situation& given = plan.situation;
  LayoutSpec& spec = given.job.layout;
  const int64_t data_ranks = given.machine.world_size / spec.tensor;
  if (!given.saved.restarted || data_ranks == 0) return;
  for (const auto& [name, size] :
       {std::pair{"ep_size", &spec.expert}, {"cp_size", &spec.context}}) {
    const int64_t asked = *size;
    while (data_ranks % *size != 0) --*size;
    if (*size == asked) continue;
    announce(plan, "{} {} does not divide the {} data rank(s) that the job now has, so it is {}",
             name, asked, data_ranks, *size);
  }
}

// Free memory varies, and a run that goes on must not round differently because of it. So on as
// many ranks, a restart keeps its strategy, and it and a resume keep their micro-batch.
void choose_candidate(Plan& plan) {
  const int64_t world_size = plan.situation.machine.world_size;
  const std::optional<RunRecord>& record = plan.situation.saved.restarted;
  if (record && record->world_size == world_size) {
    for (const Strategy strategy : all_strategies) {
      if (record->strategy == name_of(strategy)) plan.earlier_strategy = strategy;
    }
    plan.earlier_tokens = record->micro_batch_tokens;
  }
  MicroBatchChoice& choice = plan.state.micro_batch;
  const std::array chosen_for{world_size, plan.state.global_batch, plan.least_tokens};
  if (choice.chosen_for == chosen_for) plan.earlier_tokens = choice.tokens;

  plan.chosen = evaluate(plan, choose_layout(plan));
  choice = {chosen_for, plan.chosen.micro_batch_tokens};
  const Machine& machine = plan.situation.machine;
  if (machine.has_disk_for(plan.chosen.memory.disk)) return;
  refuse(
      "{} needs {} of local disk for each rank, and has {}; set TMPDIR to a folder on a local "
      "disk with more room",
      plan.situation.job.settings.describe("offload_activations"),
      format_bytes(plan.chosen.memory.disk), format_bytes(*machine.snapshots.disk_bytes));
}

}  // namespace

Plan resolve(Situation situation) {
  Plan plan{std::move(situation)};
  const Situation& given = plan.situation;
  follow_data_ranks(plan);
  const int64_t teams = check_mesh(given.job, given.machine.world_size).teams();
  check_packed_base(given.model, given.job);
  choose_trained_tokens(plan);
  choose_start(plan);
  plan.state.global_batch = choose_global_batch(plan, teams);
  // Now, since its refusals hold whether or not the data has been read.
  const Pacing checked(given.job, plan.state.global_batch);
  plan.steps = count_steps(plan);
  look_for_ending(plan);
  plan.precision = choose_precision(given);
  plan.balance_weight = choose_balance_weight(plan);
  plan.least_tokens = micro_batch_tokens(given.job, plan.state.global_batch, teams,
                                         given.example_costs(plan.state.global_batch, teams));
  if (given.inputs) {
    plan.eval_batch_tokens =
        given.job.batch.eval_per_device * (given.inputs->eval_longest + given.sampled_tokens());
  }
  plan.shape = training_shape(given.model, given.job.adapter);
  choose_candidate(plan);
  if (!plan.has_nothing_left) add_notices(plan);
  return plan;
}

MeshShape check_mesh(const JobSpec& job, int64_t world_size) {
  return make_layout(job.layout, job.layout.strategy.value_or(Strategy::zero3), DType::fp32,
                     world_size)
      .mesh;
}

}  // namespace xlaunch
