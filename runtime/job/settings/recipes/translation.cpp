#include "runtime/job/settings/recipes/translation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/table/foreign_settings.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

bool asks_for_nothing(const Given& key, std::string_view other_values = "") {
  return key.is_null || ForeignSetting{.neutral_values = "0|false"}.is_neutral(key.setting.value) ||
         ForeignSetting{.neutral_values = other_values}.is_neutral(key.setting.value);
}

// "job.yaml:7: rl=orpo"
std::string quote_key(const Given& key) {
  Setting shown = key.setting;
  if (names_token(key.name) || key.name.ends_with("_key")) shown.value = "***";
  return shown.with_key(key.name).quoted();
}

std::string_view tool_of(const std::vector<Given>& keys) {
  const auto has = [&](std::string_view names) {
    return std::ranges::any_of(keys, [&](const Given& key) { return is_listed(key.name, names); });
  };
  if (has("recipe_version")) return "";
  if (has("base_model")) return "axolotl";
  if (has("finetuning_type stage cutoff_len lora_target dataset_dir") ||
      (has("dataset") && has("template"))) {
    return "LLaMA-Factory";
  }
  if (has("data_path eval_data_path strategy")) return "";
  // The others' keys are TRL's, as most of ours are. These recipes all name both of the last two.
  const bool is_published = has("dataset_num_proc") && has("hub_model_id hub_strategy");
  const bool has_own_keys =
      has("dataset_mixture dataset_mixer hub_model_revision dataset_prompt_column") ||
      (has("system_prompt") && has("reward_funcs"));
  return is_published || has_own_keys ? "TRL" : "";
}

}  // namespace

// As in Python's readers, the later of two equal keys wins.
Translation::Translation(std::string tool, const std::vector<Given>& keys, FlagValues flags,
                         Objections& objections)
    : tool_(std::move(tool)), flags_(std::move(flags)), objections_(objections) {
  for (const Given& key : keys) keys_.insert_or_assign(key.name, key);
}

std::string Translation::text(const std::string& key) const {
  const auto found = keys_.find(key);
  return found == keys_.end() || found->second.is_null ? "" : found->second.setting.value;
}

bool Translation::is_on(const std::string& key) const {
  return keys_.contains(key) && !asks_for_nothing(keys_.at(key));
}

bool Translation::has_flag(std::string_view names) const {
  return std::ranges::any_of(flags_,
                             [&](const auto& flag) { return is_listed(flag.first, names); });
}

std::string Translation::final_text(const std::string& key) const {
  return flags_.contains(key) ? flags_.at(key) : text(key);
}

std::optional<Given> Translation::take(const std::string& key) {
  asked_.push_back(key);
  auto node = keys_.extract(key);
  if (!node || node.mapped().is_null) return std::nullopt;
  return std::move(node.mapped());
}

std::optional<Given> Translation::take_if_on(const std::string& key) {
  std::optional<Given> taken = take(key);
  return taken && !asks_for_nothing(*taken) ? taken : std::nullopt;
}

std::vector<Given> Translation::take_all(std::string_view pattern) {
  std::vector<std::string> names{std::string(pattern)};
  if (pattern.ends_with('*')) {
    pattern.remove_suffix(1);
    names.clear();
    for (const auto& entry : keys_) {
      if (entry.first.starts_with(pattern)) names.push_back(entry.first);
    }
  }
  std::vector<Given> taken;
  for (const std::string& name : names) {
    if (auto key = take(name)) taken.push_back(std::move(*key));
  }
  return taken;
}

void Translation::give(std::string name, std::string value, const Given& from) {
  result_.keys.push_back(
      {std::move(name),
       {std::move(value), from.setting.source, Setting::Origin::recipe, quote_key(from)}});
}

void Translation::rename(std::string_view pairs) {
  for (const std::string_view pair : pieces(pairs, ' ')) {
    const auto names = pieces<std::string>(pair, '>');
    if (const auto key = take(names.front())) give(names.back(), key->setting.value, *key);
  }
}

void Translation::by_default(const std::string& name, std::string value, std::string_view rivals) {
  const Setting setting{std::move(value), tool_ + "'s default", Setting::Origin::tool_default};
  defaults_.push_back({{name, setting}, fmt::format("{} {}", name, rivals)});
}

void Translation::pass_over(std::string_view keys) {
  for (const std::string_view pattern : pieces(keys, ' ')) {
    for (const Given& key : take_all(pattern)) pass_over(key);
  }
}

void Translation::pass_over(const Given& key) {
  if (!asks_for_nothing(key)) result_.idle.push_back(key);
}

void Translation::give_inner(const Given& section, const std::string& name, const Json& value,
                             std::string_view idle_names) {
  if (value.is_null()) return;
  const Given key{fmt::format("{}.{}", section.name, name),
                  {value.is_string() ? value.get<std::string>() : value.dump(),
                   section.setting.source, Setting::Origin::recipe}};
  const auto is_idle = [&](std::string_view idle) {
    return name == idle ||
           (idle.ends_with('*') && name.starts_with(idle.substr(0, idle.size() - 1)));
  };
  if (std::ranges::any_of(pieces(idle_names, ' '), is_idle)) {
    pass_over(key);
  } else if (is_known_setting(name)) {
    give(name, key.setting.value, key);
  } else if (!asks_for_nothing(key)) {
    object_to_unknown(key);
  }
}

void Translation::object(const Given& key, std::string_view complaint) {
  objections_.add(fmt::format("{} {}", quote_key(key), complaint));
}

void Translation::object_to_method(const Given& key, std::string_view method) {
  object(key,
         fmt::format("asks for {}, which is not implemented; remove it to train without", method));
}

void Translation::object_to(const std::vector<MissingMethod>& methods) {
  for (const auto& [method, members] : methods) {
    for (const std::string_view member : pieces(members, ' ')) {
      const auto parts = pieces(member, '=');
      for (const Given& key : take_all(parts.front())) {
        if (!asks_for_nothing(key, parts.size() > 1 ? parts[1] : "")) object_to_method(key, method);
      }
    }
  }
}

void Translation::attempt(const Given& key, const std::function<void()>& step) try {
  step();
} catch (const Refusal& cause) {
  objections_.add(fmt::format("{}: {}: {}", key.setting.source, key.name, cause.what()));
} catch (const Json::exception&) {
  object(key, fmt::format("is not laid out as {} takes it; correct it", tool_));
}

bool Translation::is_decided(std::string_view names) const {
  return has_flag(names) || std::ranges::any_of(result_.keys, [&](const Given& key) {
           const SettingRow* row = find_training_row(key.name);
           return row != nullptr && is_listed(row->name(), names);
         });
}

void Translation::object_to_unknown(const Given& key) {
  const auto near = closest_word(key.name, asked_);
  objections_.add(
      fmt::format("{}: {:?} is no key of {} that xlaunch knows, and may change the result; {}",
                  key.setting.source, key.name, tool_,
                  near ? fmt::format("did you mean {}?", *near) : "remove it if it does not"));
}

TranslatedRecipe Translation::finish() {
  for (const auto& [name, key] : keys_) {
    const auto foreign = find_foreign_setting(name);
    if (foreign && !foreign->changes_result && !foreign->has_keys) {
      if (!foreign->is_neutral(key.setting.value)) pass_over(key);
    } else if (is_known_setting(name)) {
      // To axolotl, a null is the default.
      if (!key.is_null || tool_ != "axolotl") result_.keys.push_back(key);
    } else if (!asks_for_nothing(key)) {
      object_to_unknown(key);
    }
  }
  for (const auto& [given, rivals] : defaults_) {
    if (!is_decided(rivals)) result_.keys.push_back(given);
  }
  result_.tool = tool_;
  return std::move(result_);
}

Json structure_of(const std::optional<Given>& key) {
  if (!key) return {};
  const Json json = Json::parse(key->setting.value, nullptr, /*allow_exceptions=*/false);
  return json.is_structured() ? json : Json(key->setting.value);
}

Json::object_t mapping_of(const Json& value) {
  return value.get_ref<const Json::object_t&>();
}

// Python reads JSON's escapes in a string as JSON does.
std::string jinja_literal(std::string_view text) {
  return text.empty() ? "" : fmt::format("{{{{ {} }}}}", Json(text).dump());
}

void translate_deepspeed(Translation& recipe) {
  static const std::map<std::string, std::string> stock{
      {"ds_z0_config", "ddp"},
      {"zero1", "zero1"},
      {"zero1_torch_compile", "zero1"},
      {"zero2", "zero2 offload_optimizer"},
      {"ds_z2_config", "zero2"},
      {"ds_z2_offload_config", "zero2 offload_optimizer"},
      {"zero3", "zero3"},
      {"zero3_bf16", "zero3"},
      {"ds_z3_config", "zero3"},
      {"zero3_bf16_cpuoffload_params", "zero3 offload_param"},
      {"zero3_bf16_cpuoffload_all", "zero3 offload_param offload_optimizer"},
      {"ds_z3_offload_config", "zero3 offload_param offload_optimizer"}};
  const fs::path file = recipe.text("deepspeed");
  const auto found = stock.find(file.stem());
  if (found == stock.end() || is_there(file)) return;
  const Given key = recipe.take("deepspeed").value();
  // A flag that names the layout replaces all of the file.
  if (recipe.has_flag("strategy deepspeed")) return recipe.pass_over(key);
  const auto words = pieces<std::string>(found->second, ' ');
  recipe.give("strategy", words.front(), key);
  for (size_t i = 1; i < words.size(); ++i) recipe.give(words[i], "cpu", key);
}

bool is_foreign_recipe(const std::vector<Given>& keys) {
  return !tool_of(keys).empty();
}

TranslatedRecipe translate_recipe(const std::vector<Given>& keys, FlagValues flags,
                                  Objections& objections) {
  const std::string_view tool = tool_of(keys);
  if (tool.empty()) {
    TranslatedRecipe ours{.keys = keys};
    std::erase_if(ours.keys, [](const Given& key) { return key.name == "recipe_version"; });
    return ours;
  }
  Translation recipe(std::string(tool), keys, std::move(flags), objections);
  if (tool == "axolotl") {
    translate_axolotl(recipe);
  } else if (tool == "TRL") {
    translate_trl(recipe);
  } else {
    translate_llama_factory(recipe);
  }
  translate_deepspeed(recipe);
  // Their examples give years, to mean no limit.
  constexpr int64_t longest_wait = 1 << 20;
  if (parse_integer(recipe.text("ddp_timeout")) > longest_wait) {
    recipe.give("ddp_timeout", std::to_string(longest_wait), recipe.take("ddp_timeout").value());
  }
  recipe.pass_over(
      "save_only_model save_safetensors gradient_checkpointing_kwargs accelerator_config");
  return recipe.finish();
}

}  // namespace xlaunch
