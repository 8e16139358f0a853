#include "runtime/job/settings/settings.h"

#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/settings/table/foreign_settings.h"
#include "runtime/job/settings/table/settings_table.h"
#include "runtime/job/settings/table/watch_settings.h"

namespace xlaunch {

namespace {

Json typed(const Field& field, std::string_view text) {
  switch (field.kind) {
    case Field::Kind::toggle:
    case Field::Kind::boolean: return or_null(parse_boolean(text));
    case Field::Kind::integer: return or_null(parse_integer(text));
    case Field::Kind::real: return parse_real(text).value();
    case Field::Kind::mapping: return parse_json(text, "");
    case Field::Kind::text:
    case Field::Kind::list: break;
  }
  return text;
}

}  // namespace

void refuse_unknown_setting(std::string_view name, const std::string& source) {
  const bool is_flag = source.starts_with('-') && name.find('.') == std::string_view::npos;
  std::vector<std::string> known = foreign_setting_names();
  // A mapping's own name is wanted too, beside those of its keys.
  for (const std::string& key : foreign_setting_names()) {
    known.push_back(key.substr(0, key.find('.')));
  }
  for (const SettingGroup& group : training_rows()) {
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
  for (const auto& [name, given] : given_) json[name] = Json::array({given.value, given.source});
  return json.dump();
}

bool JobSettings::set(std::string_view name, Setting setting, bool quiet) {
  const SettingRow* row = find_training_row(name);
  if (row == nullptr) {
    const auto foreign = find_foreign_setting(with_underscores(name));
    if (!foreign) refuse_unknown_setting(name, setting.source);
    if (foreign->is_neutral(setting.value)) return true;
    if (foreign->changes_result) {
      refuse("{}: {}={:.80} is not implemented; {}", setting.source, name,
             names_token(name) ? "***" : setting.value, foreign->reason);
    }
    notice("{} has no effect here: {}", name, foreign->reason);
    note_idle({std::string(name), setting.source, std::string(foreign->reason)});
    return false;
  }
  if (find_invalid_utf8(setting.value) || find_invalid_utf8(setting.source)) {
    refuse("{}: the value is not UTF-8; rename the file or retype it", setting.source);
  }
  if (row->name() == "report_to") {
    const Loggers named(setting.value);
    if (!named.others.empty()) {
      const char* reason = "the trackers are tensorboard, mlflow and wandb";
      notice("report_to {:.80} has no effect here: {}", named.others, reason);
      note_idle({"report_to", setting.source, reason});
    }
    setting.value = named.known.empty() ? "none" : named.known;
  }
  return merge_setting(given_, row->name(), std::move(setting), quiet);
}

void JobSettings::suggest(std::string_view name, Setting setting) {
  if (find(name) == nullptr) set(name, std::move(setting));
}

std::optional<Setting> JobSettings::take(std::string_view name) {
  auto node = given_.extract(std::string(name));
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

bool JobSettings::is(std::string_view name, std::string_view value) const {
  const Setting* setting = find(name);
  return setting != nullptr && mean_the_same(setting->value, value);
}

std::string JobSettings::describe(std::string_view name) const {
  const SettingRow* row = find_training_row(name);
  const Setting* setting = find(name);
  if (setting == nullptr) return fmt::format("{}={} (default)", name, row->fallback);
  const std::string& source = setting->source;
  const bool is_own_flag = source.starts_with("--") && find_training_row(source.substr(2)) == row;
  if (is_own_flag) return fmt::format("{} {}", source, setting->value);
  return fmt::format("{}={} ({})", name, setting->value, source);
}

Json JobSettings::to_json() const {
  Json json = Json::object();
  for (const SettingGroup& group : training_rows()) {
    for (const SettingRow& row : group.settings) {
      const Setting* setting = find(row.name());
      const std::string_view value = setting != nullptr ? setting->value : row.fallback;
      json[row.name()] = value.empty() ? Json() : typed(row.field, value);
    }
  }
  return json;
}

}  // namespace xlaunch
