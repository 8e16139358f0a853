#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/settings/objective_spec.h"
#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The launcher hands the options of `xlaunch generate` to the prepare step and the workers in this
// variable. Those that `train` has too, such as the data and the seed, are among the JobSettings.
inline constexpr const char* generation_variable = "XLAUNCH_GENERATION";

struct GenerationSpec {
  // Refuses a bad value. `options` may hold others than those of generation_rows().
  static GenerationSpec read(const Settings& options);
  static GenerationSpec from_environment();
  std::string serialize() const;

  SamplingSpec sampling;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool prints_json = false;
  Settings given;
};

// The options that are no training settings, with their fields bound to `spec`.
std::vector<SettingRow> generation_rows(GenerationSpec& spec);

}  // namespace xlaunch
