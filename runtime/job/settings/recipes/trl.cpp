// The recipes of the alignment handbook and open-r1. Most keys are TRL's, and so are ours; what
// they need is TRL's defaults, their lists of data, and the objective, which there the script
// decides.

#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/recipes/translation.h"

namespace xlaunch {
namespace {

std::string guess_trl_objective(Translation& recipe) {
  if (std::string given = recipe.final_text("objective"); !given.empty()) return to_lower(given);
  if (recipe.is_on("reward_funcs") || recipe.is_on("num_generations")) return "grpo";
  const bool has_pairs_loss =
      is_listed(recipe.text("loss_type"), "sigmoid hinge ipo apo_zero apo_down");
  if (recipe.text("beta").empty() && !recipe.is_on("max_prompt_length") && !has_pairs_loss) {
    return "sft";
  }
  // ORPO has the keys of DPO, so only the names of the result tell the two apart.
  for (const char* name : {"output_dir", "hub_model_id"}) {
    if (to_lower(recipe.text(name)).find("orpo") == std::string::npos) continue;
    recipe.object(recipe.take(name).value(),
                  "shows that this is a recipe for ORPO, which is not implemented; add --objective "
                  "dpo if it is for DPO");
    break;
  }
  return recipe.is_on("desirable_weight") ? "kto" : "dpo";
}

void translate_mixture(Translation& recipe) {
  const auto key = recipe.take_if_on("dataset_mixture");
  if (!key) return;
  recipe.pass_over("dataset_name dataset_config dataset_train_split dataset_test_split");
  recipe.attempt(*key, [&] {
    Json mixture = structure_of(key);
    for (Json& entry : mixture.at("datasets")) {
      entry["path"] = entry.at("id");
      entry.erase("id");
      // The datasets library calls a data set's only subset so.
      if (entry.value("config", Json("default")) != "default") entry["name"] = entry["config"];
      entry.erase("config");
    }
    recipe.give("datasets", mixture["datasets"].dump(), *key);
    if (const Json size = mixture.value("test_split_size", Json()); !size.is_null()) {
      recipe.give("test_split_size", size, *key);
    }
    for (const char* name : {"datasets", "test_split_size", "seed"}) mixture.erase(name);
    if (!mixture.empty()) refuse("has the unknown key {:?}; remove it", mixture.begin().key());
  });
}

// The handbook's older form. A share applies to the training splits alone.
void translate_mixer(Translation& recipe) {
  const auto key = recipe.take_if_on("dataset_mixer");
  Json splits = structure_of(recipe.take("dataset_splits"));
  const Json configs = structure_of(recipe.take("dataset_configs"));
  if (!key) return;
  if (splits.is_null()) splits = {"train", "test"};
  recipe.attempt(*key, [&] {
    Json train = Json::array();
    Json held_out = Json::array();
    size_t index = 0;
    for (const auto& [id, written] : mapping_of(structure_of(key))) {
      const double share = parse_real(written.get<std::string>()).value_or(0);
      for (const std::string split : splits) {
        Json source{{"path", id}, {"split", split}};
        if (!configs.is_null()) source["name"] = configs.at(index);
        const bool trains = split.find("train") != std::string::npos;
        if (trains && share != 1) source["weight"] = written;
        (trains ? train : held_out).push_back(source);
      }
      ++index;
    }
    recipe.give("datasets", train.dump(), *key);
    if (!held_out.empty()) recipe.give("eval_datasets", held_out.dump(), *key);
  });
}

// open-r1 makes each prompt of a column and a system message.
void translate_open_r1_prompt(Translation& recipe, bool samples) {
  const auto system = recipe.take_if_on("system_prompt");
  const auto column = recipe.take("dataset_prompt_column");
  if (!system && !column) return;
  if (!samples) {
    if (system) recipe.pass_over(*system);
    if (column) recipe.pass_over(*column);
    return;
  }
  Json templates{{"user", fmt::format("{{{{ row[{}] }}}}",
                                      Json(column ? column->setting.value : "prompt").dump())}};
  if (system) templates["system"] = jinja_literal(system->setting.value);
  recipe.give("column_templates", templates.dump(), system ? *system : *column);
}

}  // namespace

void translate_trl(Translation& recipe) {
  const std::string objective = guess_trl_objective(recipe);
  recipe.by_default("objective", objective);
  if (objective == "sft") {
    // TRL learns the whole of a conversation, and of a prompt with a completion only the latter.
    recipe.by_default("assistant_only_loss", "false", "completion_only_loss");
    recipe.by_default("learning_rate", "2e-5");
  }
  if (objective == "grpo") recipe.pass_over("max_prompt_length");
  translate_mixture(recipe);
  translate_mixer(recipe);
  translate_open_r1_prompt(recipe, objective == "grpo");
  if (recipe.is_on("use_peft")) {
    for (const auto& [name, value] :
         {std::pair{"lora_r", "16"}, {"lora_alpha", "32"}, {"lora_dropout", "0.05"}}) {
      recipe.by_default(name, value, "adapter_name_or_path");
    }
  }
  recipe.by_default("logging_steps", "10");
  recipe.rename(
      "hub_model_revision>hub_revision wandb_project>project text_column>dataset_text_field");
  recipe.object_to({{"another model's tokenizer", "tokenizer_name_or_path"},
                    {"benchmarks during training", "benchmarks callbacks"},
                    {"an empty system message", "auto_insert_empty_system_msg"}});
  // No token is ever added to what a chat template writes, which is what these ask for.
  const Json options = structure_of(recipe.take_if_on("dataset_kwargs"));
  for (const auto& [name, value] : options.items()) {
    if (name == "add_special_tokens" || name == "append_concat_token") continue;
    recipe.by_default("dataset_kwargs." + name,
                      value.is_string() ? value.get<std::string>() : value.dump());
  }
  recipe.pass_over(
      "overwrite_hub_revision push_to_hub_revision wandb_run_group wandb_log_unique_prompts");
  // The arguments of open-r1's reward functions, in whose place the user names their own.
  recipe.pass_over(
      "cosine_* repetition_n_grams repetition_max_penalty code_language code_eval_* code_provider "
      "parallel_code_exec_per_proc e2b_router_url morph_router_url ioi_provider max_completion_len "
      "soft_punish_cache");
}

}  // namespace xlaunch
