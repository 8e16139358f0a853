#include "runtime/spec/settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/error.h"
#include "env/text.h"
#include "runtime/spec/adapter_files.h"
#include "runtime/spec/foreign_settings.h"
#include "runtime/spec/given_settings.h"
#include "runtime/spec/job_spec.h"
#include "runtime/spec/setting.h"
#include "runtime/spec/watch_settings.h"

namespace xlaunch {

namespace {

// The table for looking up names and kinds; what its fields would store is never read.
const std::vector<SettingGroup>& catalogue() {
  static JobSpec unused;
  static const std::vector<SettingGroup> table = settings_table(unused);
  return table;
}

std::string with_underscores(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '-', '_');
  return result;
}

const SettingRow* find_row(std::string_view spelling) {
  const std::string name = with_underscores(spelling);
  for (const SettingGroup& group : catalogue()) {
    for (const SettingRow& setting : group.settings) {
      if (std::ranges::find(setting.names, name) != setting.names.end()) return &setting;
    }
  }
  return nullptr;
}

// The Trainer's parser turns a switch off by --no_NAME.
bool is_negation(std::string_view spelling) {
  const std::string name = with_underscores(spelling);
  if (!name.starts_with("no_") || find_row(name) != nullptr) return false;
  const SettingRow* setting = find_row(name.substr(3));
  return setting != nullptr ? setting->field.kind == Field::Kind::boolean
                            : find_foreign_setting(name.substr(3)).has_value();
}

// Its value is never printed.
bool names_token(std::string_view name) {
  const std::string word = with_underscores(name);
  return word == "token" || word.ends_with("hub_token") || word == "use_auth_token";
}

[[noreturn]] void refuse_unknown(std::string_view name, const std::string& source) {
  const bool is_flag = source.starts_with('-') && name.find('.') == std::string_view::npos;
  std::vector<std::string> known = foreign_setting_names();
  // A mapping's own name is wanted too, beside those of its keys.
  for (const std::string& key : foreign_setting_names()) {
    known.push_back(key.substr(0, key.find('.')));
  }
  for (const SettingGroup& group : catalogue()) {
    for (const SettingRow& setting : group.settings) {
      known.insert(known.begin(), setting.names.begin(), setting.names.end());
    }
  }
  for (const char* launch : {"num_processes", "nproc_per_node", "num_machines", "nnodes", "gpu_ids",
                             "distributed_type", "compute_environment"}) {
    if (is_flag || name != launch) continue;
    refuse("{}: {} says how to launch; put it on the command line, or in a --config_file", source,
           name);
  }
  const auto near = closest_word(name, known);
  refuse("{}; {}",
         is_flag ? fmt::format("unknown flag {}", source)
                 : fmt::format("{}: unknown setting {:?}", source, name),
         names_token(name) ? "give the Hub's token in HF_TOKEN"
         : near            ? fmt::format("did you mean {}{}?", is_flag ? "--" : "", *near)
                           : "`xlaunch train --help` lists the settings");
}

bool looks_like_recipe(std::string_view word) {
  const std::string name = to_lower(word);
  return name.ends_with(".yaml") || name.ends_with(".yml");
}

Json typed(const Field& field, std::string_view text) {
  switch (field.kind) {
    case Field::Kind::boolean: return parse_boolean(text).value();
    case Field::Kind::integer: return parse_integer(text).value();
    case Field::Kind::real: return parse_real(text).value();
    case Field::Kind::mapping: return parse_json(text, "");
    case Field::Kind::text:
    case Field::Kind::list: break;
  }
  return text;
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
    keys.push_back(
        {name + "." + key, {value.is_string() ? value.get<std::string>() : value.dump(), source}});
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

JobSettings read_job_settings(const std::vector<std::string>& arguments, Objections& objections) {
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

JobSettings JobSettings::from_environment() {
  const auto text = get_variable(settings_variable);
  if (!text) refuse("{} is not set; start this program with `xlaunch train`", settings_variable);
  JobSettings settings;
  const Json json = parse_json(*text, settings_variable);
  for (const auto& [name, value] : json.items()) settings.set(name, {value.at(0), value.at(1)});
  return settings;
}

std::string JobSettings::serialize() const {
  Json json = Json::object();
  for (const auto& [name, value] : given_) json[name] = Json::array({value.text, value.source});
  return json.dump();
}

void JobSettings::set(std::string_view name, Value value) {
  const SettingRow* setting = find_row(name);
  if (setting == nullptr) {
    const auto foreign = find_foreign_setting(with_underscores(name));
    if (!foreign) refuse_unknown(name, value.source);
    const bool is_neutral = foreign->is_neutral(value.text);
    if (!is_neutral && foreign->changes_result) {
      refuse("{}: {}={:.80} is not implemented; {}", value.source, name,
             names_token(name) ? "***" : value.text, foreign->reason);
    }
    if (is_neutral) return;
    notice("{} has no effect here: {}", name, foreign->reason);
    note_idle({std::string(name), value.source, std::string(foreign->reason)});
    return;
  }
  if (find_invalid_utf8(value.text) || find_invalid_utf8(value.source)) {
    refuse("{}: the value is not UTF-8; rename the file or retype it", value.source);
  }
  const std::string current(setting->names.front());
  if (current == "report_to") {
    const Loggers loggers(value.text);
    if (!loggers.others.empty()) {
      const char* reason = "metrics go to metrics.jsonl, and on request to tensorboard";
      notice("report_to {:.80} has no effect here: {}", loggers.others, reason);
      note_idle({current, value.source, reason});
    }
    value.text = loggers.tensorboard ? "tensorboard" : "none";
  }
  if (const Value* earlier = find(current); earlier != nullptr && earlier->text != value.text) {
    notice("{}={} ({}) overrides {} ({})", current, value.text, value.source, earlier->text,
           earlier->source);
  }
  given_[current] = std::move(value);
}

void JobSettings::suggest(std::string_view name, Value value) {
  if (find(name) == nullptr) set(name, std::move(value));
}

std::optional<JobSettings::Value> JobSettings::take(std::string_view name) {
  auto node = given_.extract(std::string(name));
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

const JobSettings::Value* JobSettings::find(std::string_view name) const {
  const auto found = given_.find(name);
  return found == given_.end() ? nullptr : &found->second;
}

std::string JobSettings::describe(std::string_view name) const {
  const Value* value = find(name);
  if (value == nullptr) return fmt::format("{}={} (default)", name, find_row(name)->fallback);
  const bool is_own_flag =
      value->source.starts_with("--") && find_row(value->source.substr(2)) == find_row(name);
  if (is_own_flag) return fmt::format("{} {}", value->source, value->text);
  return fmt::format("{}={} ({})", name, value->text, value->source);
}

Json JobSettings::to_json() const {
  Json json = Json::object();
  for (const SettingGroup& group : catalogue()) {
    for (const SettingRow& setting : group.settings) {
      const Value* value = find(setting.names.front());
      const std::string_view text = value != nullptr ? value->text : setting.fallback;
      json[setting.names.front()] = text.empty() ? Json() : typed(setting.field, text);
    }
  }
  return json;
}

std::string settings_help() {
  std::string help;
  for (const SettingGroup& group : catalogue()) {
    help += fmt::format("\n{}:\n", group.title);
    for (const SettingRow& setting : group.settings) {
      help += fmt::format("  --{}", setting.names.front());
      if (!setting.field.placeholder.empty()) help += " " + setting.field.placeholder;
      for (size_t i = 1; i < setting.names.size(); ++i) {
        help += fmt::format(", --{}", setting.names[i]);
      }
      help += fmt::format("\n      {}", setting.help);
      help += setting.fallback.empty() ? "\n" : fmt::format(" (default {})\n", setting.fallback);
    }
  }
  return help;
}

}  // namespace xlaunch
