#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/job/settings/settings.h"

namespace xlaunch {

// For a job that is to resume and lacks a model or data: puts the settings of the run that it
// resumes beneath those given, but for `nulls` and for the rivals of those given. Refuses a job
// that names neither if there is no such run.
void adopt_stored_settings(JobSettings& given, const std::vector<std::string>& nulls);

// Those of a run's folder or a checkpoint, with their paths as they lead from here. Empty for any
// other folder.
JobSettings stored_settings_of(const std::filesystem::path& saved);

// Of those, the ones that say what the examples are and in which precision they were scored.
JobSettings stored_data_settings(const std::filesystem::path& saved);
// Whether they name data that has tokens to score. Prompts have none, and a reward model no tokens.
bool names_scorable_data(const JobSettings& settings);

// The settings that say where a job writes and what it resumes.
JobSettings folder_settings(const JobSettings& settings);

}  // namespace xlaunch
