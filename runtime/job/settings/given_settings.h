#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/job/settings/objections.h"
#include "runtime/job/settings/settings.h"

// From the flags and the recipe to JobSettings.
namespace xlaunch {

// A flag, or a key of a recipe, under the name that it was written with.
struct Given {
  std::string name;
  Setting setting;
  // YAML's null, which is Python's None. The value is then "null".
  bool is_null = false;
};

// Whether this is any spelling of a setting of ours, or of one that we know other trainers to have.
bool is_known_setting(std::string_view name);

// In a recipe of ours, the value of an unknown key is not read, so that the key is what its refusal
// is about.
std::vector<Given> read_recipe(const std::filesystem::path& path);
// The same settings as the text of a recipe.
std::string write_recipe(const JobSettings& settings);

// Whether the names of the keys show a recipe to be axolotl's, LLaMA-Factory's or for TRL.
bool is_foreign_recipe(const std::vector<Given>& keys);

// Any recipe in our terms.
struct TranslatedRecipe {
  // Empty for one of ours.
  std::string tool;
  std::vector<Given> keys;
  // The tool's keys that change nothing here.
  std::vector<Given> idle;
};

// The settings that the command line gives, by name.
using FlagValues = std::map<std::string, std::string>;

TranslatedRecipe translate_recipe(const std::vector<Given>& keys, FlagValues flags,
                                  Objections& objections);

// Reads `[recipe.yaml] [TRAIN]`. A flag wins over the recipe, and that is announced. A setting that
// cannot be honoured goes to `objections`. `nulls` gets the names that the recipe gives as null.
JobSettings read_job_settings(const std::vector<std::string>& arguments, Objections& objections,
                              std::vector<std::string>& nulls);

}  // namespace xlaunch
