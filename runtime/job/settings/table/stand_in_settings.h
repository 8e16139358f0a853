#pragma once

#include <filesystem>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

// Settings of the Trainer and TRL that have no field: each stands for some of ours, or for a check.
namespace xlaunch {

SettingGroup stand_in_settings(JobSpec& job);

// Sets what they stand for, where the job has not. Call it once precision and adapter are resolved.
void resolve_stand_ins(JobSpec& job);

// Refuses do_eval, for a job whose data has turned out to have nothing held out.
void refuse_do_eval(const JobSpec& job);

// Refuses trust_remote_code for a model that would then run code of its own.
void check_remote_code(const JobSpec& job, const std::filesystem::path& config_file);

}  // namespace xlaunch
