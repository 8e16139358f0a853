#include "launcher/options/merge.h"

#include <unistd.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/flag_table.h"
#include "runtime/job/import/accelerate_file.h"

namespace xlaunch {
namespace {

Settings read_pet_variables() {
  Settings settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with("PET_") || equals >= text.size() - 1) continue;
    const SettingRow* flag = find_row(launch_flags(), to_lower(text.substr(4, equals - 4)));
    if (flag == nullptr || flag->peer == SettingRow::Peer::accelerate || !flag->refusal.empty()) {
      continue;
    }
    settings[std::string(flag->name())] = {std::string(text.substr(equals + 1)),
                                           std::string(text.substr(0, equals)),
                                           Setting::Origin::variable};
  }
  return settings;
}

bool uses_flags_of(SettingRow::Peer peer, const Settings& settings) {
  return std::ranges::any_of(settings, [&](const auto& entry) {
    return find_row(launch_flags(), entry.first)->peer == peer;
  });
}

// Of settings that decide one thing in different words, keeps those of the strongest origin. A
// switch that is off decides nothing.
void keep_strongest(Settings& settings, std::initializer_list<const char*> names, bool quiet) {
  const Setting* strongest = nullptr;
  for (const char* name : names) {
    const Setting* setting = find_setting(settings, name);
    const bool is_switch = !find_row(launch_flags(), name)->field.needs_value();
    if (setting == nullptr || (is_switch && !setting->to_bool())) continue;
    if (strongest == nullptr || setting->origin > strongest->origin) strongest = setting;
  }
  for (const char* name : names) {
    const Setting* setting = find_setting(settings, name);
    if (strongest == nullptr || setting == nullptr || setting->origin >= strongest->origin) {
      continue;
    }
    if (!quiet) announce_override(*strongest, *setting);
    settings.erase(name);
  }
}

}  // namespace

MergedSettings merge_settings(const Settings& flags) {
  const Settings variables = read_pet_variables();
  const bool quiet = is_switched_on(flags, "quiet");
  const bool as_torchrun = uses_flags_of(SettingRow::Peer::torchrun, flags) ||
                           uses_flags_of(SettingRow::Peer::torchrun, variables);

  MergedSettings merged;
  if (const Setting* named = find_setting(flags, "config_file")) {
    merged.config_file = named->value;
  } else if (!as_torchrun && !is_switched_on(flags, "cpu")) {
    std::error_code unreadable;
    if (auto path = default_accelerate_file(); std::filesystem::is_regular_file(path, unreadable)) {
      if (!quiet) notice("using accelerate's settings in {}", path.string());
      merged.config_file = std::move(path);
    }
  }
  merged.as_accelerate = merged.config_file || uses_flags_of(SettingRow::Peer::accelerate, flags);

  Settings file;
  if (merged.config_file) file = read_accelerate_file(*merged.config_file, launch_flags());
  for (const Settings& layer : {file, variables, flags}) {
    for (const auto& [name, setting] : layer) {
      const SettingRow* flag = find_row(launch_flags(), name);
      merge_setting(merged.settings, flag != nullptr ? flag->setting_name() : name, setting, quiet);
    }
  }
  keep_strongest(merged.settings, {"num_processes", "nproc_per_node"}, quiet);
  keep_strongest(merged.settings, {"multi_gpu", "use_fsdp", "use_deepspeed", "use_megatron_lm"},
                 quiet);
  keep_strongest(merged.settings, {"multi_gpu", "cpu"}, quiet);
  return merged;
}

}  // namespace xlaunch
