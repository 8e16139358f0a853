#pragma once

#include <string>
#include <vector>

#include "apps/xlaunch/commands.h"
#include "launcher/plan/job_request.h"

// What the commands share that only run a model forwards.
namespace xlaunch {

// The options that say how to load and lay out MODEL. All are training settings too.
std::vector<SettingRow> options_of_frozen_model();

// The one operand of a command with these options.
std::string model_among(Arguments words, std::string_view command,
                        const std::vector<SettingRow>& options);

// Adds the settings that name MODEL's weights. A run's folder stands for its result.
void name_frozen_model(const std::string& named, JobSettings& settings);

// Checks the job against the machine, and returns it. The workers never start again.
JobSpec settle_frozen_job(JobRequest& request, std::string_view command);

// The worker with these arguments. `more` is what must be the same on all nodes, beside the job.
int launch_frozen_job(const JobRequest& request, const Arguments& arguments, const Inputs& inputs,
                      const Settings& more = {});

// Scores the model of a request as `xlaunch eval` does. `gguf` is as for FrozenModel.
int evaluate_request(JobRequest& request, bool prints_json, const std::string& gguf = "");

}  // namespace xlaunch
