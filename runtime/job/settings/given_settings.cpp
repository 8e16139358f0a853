#include "runtime/job/settings/given_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/settings/foreign_settings.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

namespace {

// The Trainer's parser turns a switch off by --no_NAME.
bool is_negation(std::string_view spelling) {
  const std::string name = with_underscores(spelling);
  if (!name.starts_with("no_") || find_row(name) != nullptr) return false;
  const SettingRow* setting = find_row(name.substr(3));
  return setting != nullptr ? setting->field.kind == Field::Kind::boolean
                            : find_foreign_setting(name.substr(3)).has_value();
}

bool looks_like_recipe(std::string_view word) {
  const std::string name = to_lower(word);
  return name.ends_with(".yaml") || name.ends_with(".yml");
}

// The recipe's keys, and then the flags.
std::vector<Given> read_arguments(const std::vector<std::string>& arguments) {
  std::vector<Given> flags;
  std::optional<std::string> recipe;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (!word.starts_with('-')) {
      if (recipe || (i > 0 && !looks_like_recipe(word))) {
        refuse(
            "unexpected argument {:?}; train takes one recipe file, and flags with one value each",
            word);
      }
      recipe = word;
      continue;
    }
    const size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    const std::string name = flag.substr(flag.starts_with("--") ? 2 : 1);
    if (word == flag && is_negation(name)) {
      flags.push_back({name.substr(3), {"false", flag}});
      continue;
    }
    const SettingRow* setting = find_row(name);
    const bool has_next = i + 1 < arguments.size() && !arguments[i + 1].starts_with("--");
    const bool is_switch = setting == nullptr || setting->field.kind == Field::Kind::boolean;
    std::string text = "true";
    if (equals != std::string::npos) {
      text = word.substr(equals + 1);
    } else if (has_next && !(is_switch && looks_like_recipe(arguments[i + 1]))) {
      text = arguments[++i];
      // Some of the other tools' flags take a list too: --include_for_metrics inputs loss
      const bool is_list = setting == nullptr || setting->field.kind == Field::Kind::list;
      while (is_list && i + 1 < arguments.size() && !arguments[i + 1].starts_with('-') &&
             !looks_like_recipe(arguments[i + 1])) {
        text += " " + arguments[++i];
      }
    } else if (!is_switch) {
      refuse("{} needs a value; use {}", flag, setting->field.expected);
    }
    flags.push_back({name, {text, flag}});
  }
  std::vector<Given> all = recipe ? read_recipe(*recipe) : std::vector<Given>();
  all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

// The keys of another tool's mapping, such as dataset_kwargs, each as a setting of its own.
std::vector<Given> keys_of(const Given& mapping) {
  const auto& [text, source] = mapping.value;
  std::vector<Given> keys;
  if (ForeignSetting().is_neutral(text)) return keys;
  const Json json = parse_json(text, source);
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
  if (!foreign || !foreign->has_keys) return settings.set(given.name, given.value);
  for (const Given& key : keys_of(given)) {
    objections.attempt([&] { settings.set(key.name, key.value); });
  }
}

void check_values(const JobSettings& settings, Objections& objections) {
  JobSpec scratch;
  for (const SettingGroup& group : settings_table(scratch)) {
    for (const SettingRow& row : group.settings) {
      if (const JobSettings::Value* value = settings.find(row.names.front())) {
        objections.attempt([&] { store_given(row, *value); });
      }
    }
  }
}

}  // namespace

bool is_known_setting(std::string_view name) {
  return find_row(name) != nullptr || find_foreign_setting(with_underscores(name)).has_value();
}

void store_given(const SettingRow& row, const JobSettings::Value& value) {
  if (row.field.store(value.text)) return;
  refuse("{}: {:?} is no value for {}; use {}", value.source, value.text, row.names.front(),
         row.field.expected);
}

JobSettings read_job_settings(const std::vector<std::string>& arguments, Objections& objections,
                              std::vector<std::string>* nulls) {
  const std::vector<Given> all = read_arguments(arguments);
  JobSettings settings;
  for (auto given = all.begin(); given != all.end(); ++given) {
    const auto is_same = [&](const Given& later) {
      return with_underscores(later.name) == with_underscores(given->name);
    };
    objections.attempt([&] {
      if (find_row(given->name) != nullptr) {
        if (!given->is_null) settings.set(given->name, given->value);
      } else if (std::none_of(given + 1, all.end(), is_same)) {
        // Only the last value is judged, so a flag can turn off what a recipe is refused for.
        set_foreign(*given, settings, objections);
      }
    });
  }
  objections.attempt([&] { adopt_adapter_config(settings); });
  for (const Given& given : all) {
    const SettingRow* row = given.is_null ? find_row(given.name) : nullptr;
    if (row != nullptr) objections.attempt([&] { apply_null(given, *row, settings); });
    if (row != nullptr && nulls != nullptr) nulls->emplace_back(row->names.front());
  }
  check_values(settings, objections);
  return settings;
}

JobSettings JobSettings::from_arguments(const std::vector<std::string>& arguments) {
  Objections objections;
  JobSettings settings = read_job_settings(arguments, objections);
  objections.refuse_if_any();
  return settings;
}

}  // namespace xlaunch
