#include "launcher/options/merge.h"

#include <unistd.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/accelerate_file.h"
#include "launcher/options/flags.h"

namespace xlaunch {
namespace {

using Origin = Setting::Origin;

Settings read_pet_variables() {
  Settings settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with("PET_") || equals >= text.size() - 1) continue;
    const Flag* flag = find_launch_flag(to_lower(text.substr(4, equals - 4)));
    if (flag == nullptr || flag->peer == Flag::Peer::accelerate || !flag->refusal.empty()) continue;
    settings[std::string(flag->name)] = {std::string(text.substr(equals + 1)),
                                         std::string(text.substr(0, equals)), Origin::variable};
  }
  return settings;
}

bool uses_flags_of(Flag::Peer peer, const Settings& settings) {
  return std::ranges::any_of(
      settings, [&](const auto& entry) { return find_launch_flag(entry.first)->peer == peer; });
}

class Merge {
 public:
  explicit Merge(bool quiet) : quiet_(quiet) {}

  void add(const Settings& layer) {
    for (const auto& [key, setting] : layer) {
      const Flag* flag = find_launch_flag(key);
      const std::string name(flag != nullptr ? flag->setting_name() : key);
      displace(name, setting);
      settings_[name] = setting;
    }
  }

  // Of settings that decide one thing in different words, keeps those of the strongest origin.
  void keep_strongest(std::initializer_list<const char*> names, bool switches) {
    const Setting* strongest = nullptr;
    for (const char* name : names) {
      const Setting* setting = find_setting(settings_, name);
      if (setting == nullptr || (switches && !setting->to_bool())) continue;
      if (strongest == nullptr || setting->origin > strongest->origin) strongest = setting;
    }
    for (const char* name : names) {
      const Setting* setting = find_setting(settings_, name);
      if (strongest == nullptr || setting == nullptr || setting->origin >= strongest->origin) {
        continue;
      }
      if (!quiet_) notice("{} overrides {}", strongest->quoted(), setting->quoted());
      settings_.erase(name);
    }
  }

  Settings finish() { return std::move(settings_); }

 private:
  void displace(const std::string& name, const Setting& by) const {
    const Setting* weaker = find_setting(settings_, name);
    if (!quiet_ && weaker != nullptr && to_lower(weaker->value) != to_lower(by.value)) {
      notice("{} overrides {}", by.quoted(), weaker->quoted());
    }
  }

  bool quiet_;
  Settings settings_;
};

}  // namespace

MergedSettings merge_settings(const Settings& flags) {
  const Settings variables = read_pet_variables();
  const bool quiet = is_switched_on(flags, "quiet");
  const bool as_torchrun =
      uses_flags_of(Flag::Peer::torchrun, flags) || uses_flags_of(Flag::Peer::torchrun, variables);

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
  merged.as_accelerate = merged.config_file || uses_flags_of(Flag::Peer::accelerate, flags);

  Merge merge(quiet);
  if (merged.config_file) merge.add(read_accelerate_file(*merged.config_file));
  merge.add(variables);
  merge.add(flags);
  merge.keep_strongest({"num_processes", "nproc_per_node"}, /*switches=*/false);
  merge.keep_strongest({"multi_gpu", "use_fsdp", "use_deepspeed", "use_megatron_lm"}, true);
  merge.keep_strongest({"multi_gpu", "cpu"}, /*switches=*/true);
  merged.settings = merge.finish();
  return merged;
}

}  // namespace xlaunch
