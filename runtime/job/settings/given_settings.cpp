#include "runtime/job/settings/given_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "runtime/job/settings/command_line.h"
#include "runtime/job/settings/data_sources.h"
#include "runtime/job/settings/table/foreign_settings.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {

namespace {

// The Trainer's parser turns a switch off by --no_NAME.
bool is_negation(const std::string& name) {
  if (!name.starts_with("no_") || find_training_row(name) != nullptr) return false;
  const SettingRow* row = find_training_row(name.substr(3));
  return row != nullptr ? row->field.kind == Field::Kind::boolean
                        : find_foreign_setting(name.substr(3)).has_value();
}

// Every long flag gets a row, so that one refusal can name all those that are unknown.
const SettingRow* row_for_flag(const std::string& flag) {
  static const SettingRow negation{.field = {Field::Kind::toggle}};
  // Other tools' flags stand alone, or take one value or several: --include_for_metrics inputs loss
  static const SettingRow any_other{.field = {Field::Kind::list}};
  const std::string name = long_name_in(flag);
  if (name.empty()) return nullptr;
  if (const SettingRow* row = find_training_row(name)) return row;
  return is_negation(name) ? &negation : &any_other;
}

// The recipe's keys, and then the flags.
TranslatedRecipe read_arguments(const Arguments& arguments, Objections& objections) {
  const auto [flags, operands] = parse_flags(arguments, row_for_flag);
  for (const std::string& word : operands) {
    if (word.starts_with('-')) {
      const std::string flag = word.substr(0, word.find('='));
      refuse_unknown_setting(flag.substr(1), flag);
    }
    if (&word != &operands.front() || (word != arguments.front() && !looks_like_recipe(word))) {
      refuse("unexpected argument {:?}; train takes one recipe file, and flags with one value each",
             word);
    }
  }
  FlagValues named;
  for (const auto& flag : flags) {
    if (!flag.row->names.empty()) named[std::string(flag.row->name())] = flag.setting.value;
  }
  TranslatedRecipe recipe;
  if (!operands.empty()) {
    recipe = translate_recipe(read_recipe(operands.front()), named, objections);
  }
  std::vector<Given>& all = recipe.keys;
  for (const auto& [row, setting] : flags) {
    const std::string name = setting.source.substr(2);
    if (is_negation(with_underscores(name))) {
      all.push_back({name.substr(3), setting.translated(setting.to_bool() ? "false" : "true")});
    } else {
      all.push_back({name, setting});
    }
  }
  return recipe;
}

void announce_translation(const TranslatedRecipe& recipe, JobSettings& settings) {
  constexpr const char* reason = "they only choose its kernels and housekeeping";
  std::string names;
  for (const Given& key : recipe.idle) {
    names += (names.empty() ? "" : ", ") + key.name;
    settings.note_idle({key.name, key.setting.source, reason});
  }
  notice("this is a recipe for {}, so its defaults and meanings hold{}", recipe.tool,
         names.empty() ? "" : fmt::format("; without effect here ({}): {}", reason, names));
}

// The keys of another tool's mapping, such as dataset_kwargs, each as a setting of its own.
std::vector<Given> keys_of(const Given& mapping) {
  const std::string& source = mapping.setting.source;
  std::vector<Given> keys;
  if (ForeignSetting().is_neutral(mapping.setting.value)) return keys;
  const Json json = parse_json(mapping.setting.value, source);
  if (!json.is_object()) refuse("{}: {} must be a mapping of keys to values", source, mapping.name);
  std::string name = with_underscores(mapping.name);
  if (name == "activation_checkpointing_kwargs") name = "gradient_checkpointing_kwargs";
  for (const auto& [key, value] : json.items()) {
    keys.push_back({fmt::format("{}.{}", name, key),
                    {value.is_string() ? value.get<std::string>() : value.dump(), source}});
  }
  return keys;
}

void set_foreign(const Given& given, JobSettings& settings, Objections& objections) {
  const auto foreign = find_foreign_setting(with_underscores(given.name));
  if (given.is_null && names_token(given.name)) return;
  if (!foreign || !foreign->has_keys) {
    settings.set(given.name, given.setting);
    return;
  }
  for (const Given& key : keys_of(given)) {
    objections.attempt([&] { settings.set(key.name, key.setting); });
  }
}

// A recipe's null is None in transformers, TRL and PEFT. That turns these settings off, where
// leaving them out would not. Any other setting is left unset.
void apply_null(std::string_view name, const Setting& null, JobSettings& settings) {
  constexpr std::pair<std::string_view, const char*> turned_off[] = {
      {"max_grad_norm", "0"},
      {"max_length", "none"},
      {"assistant_only_loss", "false"},
      {"use_peft", "false"}};
  for (const auto& [off, value] : turned_off) {
    if (name == off) settings.suggest(name, {value, null.source, null.origin});
  }
}

void check_values(const JobSettings& settings, Objections& objections) {
  JobSpec scratch;
  for (const SettingGroup& group : settings_table(scratch)) {
    for (const SettingRow& row : group.settings) {
      if (const Setting* setting = settings.find(row.name())) {
        objections.attempt([&] { store_setting(row, *setting); });
      }
    }
  }
}

}  // namespace

bool is_known_setting(std::string_view name) {
  return find_training_row(name) != nullptr ||
         find_foreign_setting(with_underscores(name)).has_value();
}

JobSettings read_job_settings(const std::vector<std::string>& arguments, Objections& objections,
                              std::vector<std::string>& nulls) {
  const TranslatedRecipe recipe = read_arguments(arguments, objections);
  const std::vector<Given>& all = recipe.keys;
  JobSettings settings;
  for (auto given = all.begin(); given != all.end(); ++given) {
    const auto is_same = [&](const Given& later) {
      return with_underscores(later.name) == with_underscores(given->name);
    };
    objections.attempt([&] {
      if (find_training_row(given->name) != nullptr) {
        if (!given->is_null) settings.set(given->name, given->setting);
      } else if (std::none_of(given + 1, all.end(), is_same)) {
        // Only the last value is judged, so a flag can turn off what a recipe is refused for.
        set_foreign(*given, settings, objections);
      }
    });
  }
  for (const Given& given : all) {
    const SettingRow* row = given.is_null ? find_training_row(given.name) : nullptr;
    if (row == nullptr) continue;
    objections.attempt([&] { apply_null(row->name(), given.setting, settings); });
    nulls.emplace_back(row->name());
  }
  settle_data_settings(settings);
  check_values(settings, objections);
  if (!recipe.tool.empty() && objections.empty()) announce_translation(recipe, settings);
  return settings;
}

}  // namespace xlaunch
