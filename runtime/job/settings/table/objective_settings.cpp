#include "runtime/job/settings/table/objective_settings.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "env/base/text.h"

namespace xlaunch {

namespace {

using namespace field;

constexpr Range up_to_one{0, 1 + std::numeric_limits<double>::epsilon()};

// `number`, or Python's None, which stores `none`.
Field number_or_none(double& target, double none, Field number) {
  number.store = [&target, none, store = std::move(number.store)](std::string_view text) {
    const std::string word = to_lower(trim(text));
    if (word != "none" && word != "null") return store(text);
    target = none;
    return true;
  };
  return number;
}

Field fraction(double& target) {
  Field field = real(target, up_to_one);
  field.expected = "a number from 0 to 1";
  return field;
}

Field above_zero(double& target) {
  Field field = real(target, {std::numeric_limits<double>::min()});
  field.expected = "a number above 0";
  return field;
}

Field weights(std::vector<double>& target) {
  return {Field::Kind::list, "X...", "numbers", [&target](std::string_view text) {
            for (const std::string& item : list_items(text)) {
              target.push_back(parse_real(item).value_or(NAN));
            }
            return std::ranges::all_of(target, [](double x) { return std::isfinite(x); });
          }};
}

Field names(std::vector<std::string>& target, std::string placeholder) {
  return {Field::Kind::list, std::move(placeholder), "one name or several",
          [&target](std::string_view text) {
            target = list_items(text);
            return std::ranges::count(target, "") == 0;
          }};
}

Field reward_scaling(GroupSpec::Scaling& target) {
  using enum GroupSpec::Scaling;
  Field field = choice(target, {{"group", group}, {"batch", batch}, {"none", none}});
  field.store = [&target, named = std::move(field.store)](std::string_view text) {
    const auto truth = parse_boolean(text);
    if (truth) target = *truth ? group : none;
    return truth || named(text);
  };
  return field;
}

SettingGroup general_settings(ObjectiveSpec& spec) {
  using enum ObjectiveKind;
  std::vector<std::pair<std::string_view, ObjectiveKind>> kinds;
  for (const auto kind : {sft, dpo, kto, reward, grpo, distill}) {
    kinds.emplace_back(name_of(kind), kind);
  }
  return {
      "Objective",
      {{{"objective"}, choice(spec.kind, kinds), "sft", "What the model is trained for"},
       {{"loss_type"},
        names(spec.loss_types, "NAME..."),
        "",
        "A variant of the loss; by default sigmoid for dpo, kto for kto, and dapo for grpo"},
       {{"loss_weights"}, weights(spec.loss_weights), "", "dpo: the weight of each loss type"},
       {{"beta"},
        real(spec.beta),
        "",
        "The pull of the reference: by default 0.1 for dpo and kto, and 0 for grpo. For distill, "
        "from 0 (forward KL) to 1 (reverse KL, the default)"},
       {{"disable_dropout"},
        boolean(spec.disables_dropout),
        "",
        "Train without dropout; by default true for dpo, kto and reward"},
       {{"label_smoothing"},
        real(spec.label_smoothing, {0, 0.5}),
        "0",
        "dpo: the share of the preferences that are taken to be wrong"},
       {{"desirable_weight"}, real(spec.desirable_weight), "1", "kto: the weight of good answers"},
       {{"undesirable_weight"}, real(spec.undesirable_weight), "1", "kto: that of bad answers"},
       {{"center_rewards_coefficient"},
        number_or_none(spec.center_rewards, 0, real(spec.center_rewards)),
        "0",
        "reward: the weight of a term that keeps scores near 0"},
       {{"teacher_model_name_or_path"},
        text(spec.teacher, "MODEL"),
        "",
        "distill: the teacher, as a Hub id or a folder"},
       {{"teacher_model_revision"},
        text(spec.teacher_revision, "REVISION"),
        "main",
        "distill: the teacher's branch, tag or commit"},
       {{"lmbda"},
        fraction(spec.own_share),
        "0",
        "distill: the share of the rows with an answer for which the student samples its own"}}};
}

SettingGroup sampling_settings(ObjectiveSpec& spec) {
  SamplingSpec& sampling = spec.sampling;
  return {"Sampling",
          {{{"max_completion_length"},
            integer(sampling.max_tokens, 1, longest_example),
            "512",
            "The most tokens that are sampled for a prompt"},
           {{"temperature"}, above_zero(sampling.temperature), "1", "What divides the logits"},
           {{"top_p"},
            fraction(sampling.top_p),
            "1",
            "Sample among the likeliest tokens that together have this probability"},
           {{"top_k"}, integer(sampling.top_k, 0), "0", "Sample among so many tokens; 0 for all"},
           {{"min_p"},
            number_or_none(sampling.min_p, 0, fraction(sampling.min_p)),
            "0",
            "Leave out tokens with less than this share of the likeliest one's probability"},
           {{"repetition_penalty"},
            above_zero(sampling.repetition_penalty),
            "1",
            "Above 1, tokens that came before are less likely"},
           {{"ds3_gather_for_generation"},
            boolean(spec.gathers_to_sample),
            "true",
            "Under zero3, keep the weights gathered while sampling, if they fit"},
           {{"log_completions"},
            boolean(spec.logs_completions),
            "false",
            "Print some completions whenever metrics.jsonl gets a line"},
           {{"num_completions_to_print"},
            integer(spec.completions_to_print, 0),
            "",
            "How many of those"},
           {{"eval_generations"},
            integer(spec.eval_generations, 0, 1000),
            "0",
            "Print the greedy answers to so many held-out prompts at each evaluation"}}};
}

SettingGroup grpo_settings(GroupSpec& group, TrustSpec& trust) {
  return {
      "GRPO",
      {{{"reward_funcs"},
        names(group.reward_funcs, "REWARD..."),
        "",
        "Each is FILE.py:FUNCTION, a built-in check, or a reward model"},
       {{"reward_weights"}, weights(group.reward_weights), "", "The weight of each; by default 1"},
       {{"reward_timeout"},
        above_zero(group.reward_timeout),
        "600",
        "The seconds after which a call of a reward function counts as hung"},
       {{"num_generations"}, integer(group.size, 2, 1 << 16), "8", "Completions of each prompt"},
       {{"num_generations_eval"},
        integer(group.eval_size, 1, 1 << 16),
        "",
        "Completions of each held-out prompt; by default as many"},
       {{"steps_per_generation"},
        integer(group.steps_per_generation, 1, 1 << 16),
        "",
        "Sample at once for so many of the batches that gradient_accumulation_steps counts; by "
        "default for one update"},
       {{"generation_batch_size"},
        integer(group.generation_batch, 1, 1 << 24),
        "",
        "The same as a number of completions"},
       {{"num_iterations"},
        integer(group.iterations, 1, 1 << 16),
        "1",
        "How often each completion is learnt from"},
       {{"scale_rewards"},
        reward_scaling(group.scaling),
        "group",
        "Whose standard deviation divides the advantages"},
       {{"multi_objective_aggregation"},
        choice(group.normalizes_each_reward,
               {{"sum_then_normalize", false}, {"normalize_then_sum", true}}),
        "sum_then_normalize",
        "How several rewards become one advantage"},
       {{"mask_truncated_completions"},
        boolean(group.masks_truncated),
        "false",
        "Learn nothing from completions that were cut off"},
       {{"epsilon"}, real(trust.epsilon), "0.2", "Clips the ratio of probabilities below 1"},
       {{"epsilon_high"},
        real(trust.epsilon_high),
        "",
        "Clips it above 1, by default as epsilon does; for cispo the greatest ratio, by default 5"},
       {{"delta"},
        number_or_none(trust.delta, 0, above_zero(trust.delta)),
        "",
        "A cap on the ratio that holds for negative advantages too"},
       {{"importance_sampling_level"},
        choice(trust.is_by_sequence, {{"token", false}, {"sequence", true}}),
        "token",
        "Whether each token or each completion has a ratio"},
       {{"use_bias_correction_kl"},
        boolean(trust.corrects_kl),
        "true",
        "Multiply the KL term by the ratio"},
       {{"sapo_temperature_pos"},
        above_zero(trust.sapo_temperature_pos),
        "1",
        "sapo: the gate's steepness for positive advantages"},
       {{"sapo_temperature_neg"},
        above_zero(trust.sapo_temperature_neg),
        "1.05",
        "sapo: that for the others"},
       {{"vespo_k_pos"}, real(trust.vespo_k_pos), "2", "vespo: the power for positive advantages"},
       {{"vespo_lambda_pos"}, real(trust.vespo_lambda_pos), "3", "vespo: the decay for those"},
       {{"vespo_k_neg"}, real(trust.vespo_k_neg), "3", "vespo: the power for negative advantages"},
       {{"vespo_lambda_neg"}, real(trust.vespo_lambda_neg), "2", "vespo: the decay for those"}}};
}

}  // namespace

std::vector<SettingGroup> objective_settings(ObjectiveSpec& objective) {
  return {general_settings(objective), sampling_settings(objective),
          grpo_settings(objective.group, objective.trust)};
}

}  // namespace xlaunch
