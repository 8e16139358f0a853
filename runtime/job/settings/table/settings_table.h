#pragma once

#include <string_view>
#include <vector>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// The rows of all training settings, with their fields bound to `job`.
std::vector<SettingGroup> settings_table(JobSpec& job);
// The part of it that says what the model and the data are.
std::vector<SettingGroup> input_settings(JobSpec& job);

// The same rows, to look up names, kinds and help. They are built at the first call.
const std::vector<SettingGroup>& training_rows();
// By any of its names, with dashes or underscores; null if there is none.
const SettingRow* find_training_row(std::string_view name);

// Stores the value in the row's field, or refuses it.
void store_setting(const SettingRow& row, const Setting& setting);

}  // namespace xlaunch
