#include "apps/xlaunch/arguments.h"

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {

bool take_switch(Arguments& arguments, std::string_view name) {
  Setting setting{"false", fmt::format("--{}", name)};
  Arguments rest;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word.starts_with(setting.source + "=")) {
      setting.value = word.substr(setting.source.size() + 1);
    } else if (word == setting.source) {
      const std::string next = i + 1 < arguments.size() ? to_lower(arguments[i + 1]) : "";
      setting.value = next == "true" || next == "false" ? arguments[++i] : "true";
    } else {
      rest.push_back(word);
    }
  }
  arguments = std::move(rest);
  return setting.to_bool();
}

std::optional<Setting> take_option(Arguments& arguments, std::string_view name) {
  const std::string flag = fmt::format("--{}", name);
  std::optional<Setting> setting;
  Arguments rest;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word.starts_with(flag + "=")) {
      setting = Setting{word.substr(flag.size() + 1), flag};
    } else if (word == flag) {
      setting = Setting{i + 1 < arguments.size() ? arguments[++i] : "", flag};
    } else {
      rest.push_back(word);
    }
  }
  if (setting && (setting->value.empty() || setting->value.starts_with("--"))) {
    refuse("{} needs a value; give one after it", flag);
  }
  arguments = std::move(rest);
  return setting;
}

void refuse_other_flags(std::string_view command, const Arguments& arguments) {
  for (const std::string& word : arguments) {
    if (word.starts_with('-')) {
      refuse("{0} does not take {1:?}; see `xlaunch {0} --help`", command, word);
    }
  }
}

bool names_a_program(const Settings& flags) {
  return is_switched_on(flags, "module") || is_switched_on(flags, "no_python");
}

void refuse_flags_before(std::string_view command, const Settings& flags) {
  if (flags.empty()) return;
  refuse("{0} stands before `{1}`; write {1}'s options after its name, and the job's after --",
         flags.begin()->second.source, command);
}

}  // namespace xlaunch
