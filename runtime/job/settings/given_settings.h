#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/job/settings/objections.h"
#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/settings.h"

// From what the user wrote to JobSettings.
namespace xlaunch {

// A flag, or a key of a recipe, under the name that it was written with.
struct Given {
  std::string name;
  JobSettings::Value value;
  // YAML's null, which is Python's None. The text is then "null".
  bool is_null = false;
};

std::string with_underscores(std::string_view name);
// The row of the settings table with this name, in any spelling; null if there is none.
const SettingRow* find_row(std::string_view spelling);
// Whether this is a name for the Hub's token, whose value is never printed.
bool names_token(std::string_view name);
// Whether this is any spelling of a setting of ours, or of one that we know other trainers to have.
bool is_known_setting(std::string_view name);

// The value of an unknown key is not read, so that the key is what its refusal is about.
std::vector<Given> read_recipe(const std::filesystem::path& path);

// As JobSettings::from_arguments, but a setting that cannot be honoured goes to `objections`.
// `nulls` gets the names of the settings that the recipe gives as null.
JobSettings read_job_settings(const std::vector<std::string>& arguments, Objections& objections,
                              std::vector<std::string>* nulls = nullptr);

// Stores the value in the row's field, or refuses it.
void store_given(const SettingRow& row, const JobSettings::Value& value);

// Gives `settings` what None means in the tool whose setting `row` is. Call it once all other
// values are set.
void apply_null(const Given& given, const SettingRow& row, JobSettings& settings);

}  // namespace xlaunch
