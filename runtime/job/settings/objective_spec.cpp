// What each objective takes: its settings, their defaults, and its form of rows.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/objections.h"
#include "runtime/job/settings/table/objective_settings.h"

namespace xlaunch {

namespace {

// The defaults are TRL's. Lists are between spaces.
struct Traits {
  std::string_view name;
  RowForm rows;
  std::string_view headline;
  // The first is the default.
  std::string_view loss_types;
  double learning_rate = 0;  // 0: that of the settings table
  double beta = 0;
  bool disables_dropout = false;
  // The titles of the groups of settings that it uses whole, and its other settings.
  std::string_view groups;
  std::string_view settings;
};

// In the order of ObjectiveKind.
constexpr std::array<Traits, 6> objectives{{
    {"sft", RowForm::lessons, "perplexity", "nll chunked_nll", 0, 0, false, "",
     "eval_generations max_completion_length"},
    {"dpo", RowForm::preferences, "rewards/accuracies",
     "sigmoid ipo hinge robust apo_zero apo_down", 1e-6, 0.1, true, "",
     "beta label_smoothing loss_weights eval_generations max_completion_length"},
    {"kto", RowForm::labelled, "rewards/margins", "kto apo_zero_unpaired", 1e-6, 0.1, true, "",
     "beta desirable_weight undesirable_weight eval_generations max_completion_length"},
    {"reward", RowForm::ranked, "accuracy", "", 1e-4, 0, true, "", "center_rewards_coefficient"},
    {"grpo", RowForm::prompts, "reward", "dapo grpo bnpo dr_grpo cispo sapo luspo vespo", 1e-6, 0,
     false, "Sampling GRPO", "beta"},
    {"distill", RowForm::prompts_or_lessons, "", "", 1e-6, 1, false, "Sampling",
     "beta lmbda teacher_model_name_or_path teacher_model_revision"},
}};

bool lists(std::string_view list, std::string_view word) {
  return std::ranges::count(pieces(list, ' '), word) > 0;
}

void refuse_others_settings(const JobSettings& settings, const Traits& own) {
  ObjectiveSpec unused;
  Objections objections;
  for (const SettingGroup& group : objective_settings(unused)) {
    for (const SettingRow& row : group.settings) {
      const std::string_view name = row.name();
      if (!settings.has(name) || lists("objective loss_type disable_dropout", name)) continue;
      std::vector<std::string_view> users;
      for (const Traits& each : objectives) {
        if (lists(each.groups, group.title) || lists(each.settings, name)) {
          users.push_back(each.name);
        }
      }
      if (std::ranges::count(users, own.name) > 0) continue;
      objections.add(fmt::format("{} is no setting of {}; give --objective {}, or leave it out",
                                 settings.describe(name), own.name, fmt::join(users, " or ")));
    }
  }
  objections.refuse_if_any();
}

void choose_loss_types(JobSpec& job, const Traits& own) {
  std::vector<std::string>& types = job.objective.loss_types;
  for (std::string& type : types) type = to_lower(type);
  if (types.size() == 1 && lists("none null", types[0])) types.clear();
  for (const std::string& type : types) {
    if (lists(own.loss_types, type)) continue;
    const auto* other = std::ranges::find_if(
        objectives, [&](const Traits& each) { return lists(each.loss_types, type); });
    refuse("{}: {} has {}; {}", job.settings.describe("loss_type"), own.name,
           own.loss_types.empty()
               ? "one loss"
               : fmt::format("the losses {}", fmt::join(pieces(own.loss_types, ' '), ", ")),
           other != objectives.end() ? fmt::format("give --objective {} for {}", other->name, type)
           : own.loss_types.empty()  ? "leave it out"
                                     : "use one of them");
  }
  if (types.size() > 1 && job.objective.kind != ObjectiveKind::dpo) {
    refuse("{}: only dpo adds up several losses; name one", job.settings.describe("loss_type"));
  }
  if (types.empty() && !own.loss_types.empty()) types.emplace_back(pieces(own.loss_types, ' ')[0]);
}

void weigh_each(const JobSettings& settings, const char* name, std::vector<double>& weights,
                const std::vector<std::string>& items) {
  if (weights.empty()) weights.assign(items.size(), 1);
  if (weights.size() != items.size()) {
    refuse("{}: give one weight for each of {}", settings.describe(name), fmt::join(items, ", "));
  }
}

void check_objective(const JobSpec& job) {
  using enum ObjectiveKind;
  const ObjectiveSpec& spec = job.objective;
  const JobSettings& settings = job.settings;
  const auto require = [&](bool is_met, const char* what) {
    if (!is_met) refuse("{} needs {}", settings.describe("objective"), what);
  };
  require(spec.kind == sft || !job.is_quick_start(),
          "a model and data; add --model_name_or_path and --data_path");
  require(spec.kind != grpo || !spec.group.reward_funcs.empty(),
          "a reward; add --reward_funcs with FILE.py:FUNCTION, a built-in check or a reward model");
  require(spec.kind != distill || !spec.teacher.empty(),
          "a teacher; add --teacher_model_name_or_path");
  if (spec.kind != sft && job.data.packing) {
    refuse("{} is for sft alone; leave it out, since batches hold no padding in any case",
           settings.describe("packing"));
  }
  if (spec.kind == distill && spec.beta > 1) refuse("{}: use at most 1", settings.describe("beta"));
  if ((spec.kind == dpo || spec.kind == kto) && spec.beta == 0) {
    refuse("{} leaves nothing to learn; use a number above 0", settings.describe("beta"));
  }
  const auto smooths = [](const std::string& type) { return lists("sigmoid robust", type); };
  if (spec.label_smoothing > 0 && std::ranges::none_of(spec.loss_types, smooths)) {
    refuse("{} needs --loss_type sigmoid or robust; choose one, or leave it out",
           settings.describe("label_smoothing"));
  }
  if (spec.group.steps_per_generation && spec.group.generation_batch) {
    refuse("{} and {} exclude each other; drop one", settings.describe("steps_per_generation"),
           settings.describe("generation_batch_size"));
  }
  const bool shows_answers =
      spec.eval_generations > 0 || (job.is_quick_start() && !settings.has("eval_generations"));
  if (!spec.samples() && !shows_answers && settings.has("max_completion_length")) {
    refuse("{} needs --eval_generations; add that, or cut examples with --max_length",
           settings.describe("max_completion_length"));
  }
}

}  // namespace

std::string_view name_of(ObjectiveKind kind) {
  return objectives.at(static_cast<size_t>(kind)).name;
}

std::string_view headline_of(ObjectiveKind kind) {
  return objectives.at(static_cast<size_t>(kind)).headline;
}

std::string describe(const ObjectiveSpec& objective) {
  std::vector<std::string> parts;
  if (!objective.loss_types.empty()) {
    parts.push_back(fmt::format("{} loss", fmt::join(objective.loss_types, " + ")));
  }
  if (!objective.teacher.empty()) parts.push_back("from " + objective.teacher);
  if (objective.kind != ObjectiveKind::reward) {
    parts.push_back(fmt::format("beta {}", objective.beta));
  }
  if (objective.kind == ObjectiveKind::grpo) {
    parts.push_back(fmt::format("{} completions a prompt, rewarded by {}", objective.group.size,
                                fmt::join(objective.group.reward_funcs, " and ")));
  }
  const std::string name(name_of(objective.kind));
  return parts.empty() ? name : fmt::format("{} ({})", name, fmt::join(parts, ", "));
}

void resolve_objective(JobSpec& job) {
  ObjectiveSpec& spec = job.objective;
  const JobSettings& settings = job.settings;
  const Traits& own = objectives.at(static_cast<size_t>(spec.kind));
  refuse_others_settings(settings, own);
  choose_loss_types(job, own);
  weigh_each(settings, "loss_weights", spec.loss_weights, spec.loss_types);
  job.data.form = own.rows;
  if (own.learning_rate > 0 && !settings.has("learning_rate")) {
    job.schedule.learning_rate = own.learning_rate;
  }
  if (!settings.has("beta")) spec.beta = own.beta;
  if (!settings.has("disable_dropout")) spec.disables_dropout = own.disables_dropout;
  if (!settings.has("epsilon_high")) {
    // Under cispo it bounds the ratio itself, and not its distance from 1.
    spec.trust.epsilon_high =
        std::ranges::count(spec.loss_types, "cispo") > 0 ? 5 : spec.trust.epsilon;
  }
  check_objective(job);
  weigh_each(settings, "reward_weights", spec.group.reward_weights, spec.group.reward_funcs);
}

}  // namespace xlaunch
