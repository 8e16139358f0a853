#pragma once

#include <string>
#include <vector>

#include "runtime/job/settings/settings.h"

namespace xlaunch {

// For a job that is to resume and lacks a model or data: puts the settings of the run that it
// resumes beneath those given, but for `nulls` and for the rivals of those given. Refuses a job
// that names neither if there is no such run.
void adopt_stored_settings(JobSettings& given, const std::vector<std::string>& nulls);

// The settings that say where a job writes and what it resumes.
JobSettings folder_settings(const JobSettings& settings);

}  // namespace xlaunch
