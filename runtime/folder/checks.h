#pragma once

#include <filesystem>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// Whether the job goes on from checkpoints in its own output folder.
bool resumes_in_place(const JobSpec& job);

// Refuses an output folder that cannot be written, or whose results the job would replace unasked.
void check_output_folder(const JobSpec& job);

// For a job that was to resume and found no checkpoint: refuses to replace a model unasked.
void check_fresh_start(const JobSpec& job);

// Refuses a folder that cannot take a model, that is a run's or a checkpoint's, or that holds a
// model unless it is to be overwritten.
void check_export_folder(const std::filesystem::path& folder, bool overwrite);

}  // namespace xlaunch
