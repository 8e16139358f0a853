#include "runtime/job/settings/settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/settings/foreign_settings.h"
#include "runtime/job/settings/given_settings.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/watch_settings.h"

namespace xlaunch {

namespace {

// The table for looking up names and kinds; what its fields would store is never read.
const std::vector<SettingGroup>& catalogue() {
  static JobSpec unused;
  static const std::vector<SettingGroup> table = settings_table(unused);
  return table;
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

Json typed(const Field& field, std::string_view text) {
  switch (field.kind) {
    case Field::Kind::boolean: return parse_boolean(text).value();
    case Field::Kind::integer: return parse_integer(text) ? Json(*parse_integer(text)) : Json();
    case Field::Kind::real: return parse_real(text).value();
    case Field::Kind::mapping: return parse_json(text, "");
    case Field::Kind::text:
    case Field::Kind::list: break;
  }
  return text;
}

}  // namespace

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

bool names_token(std::string_view name) {
  const std::string word = with_underscores(name);
  return word == "token" || word.ends_with("hub_token") || word == "use_auth_token";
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
