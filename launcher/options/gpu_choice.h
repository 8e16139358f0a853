#pragma once

#include <string>
#include <vector>

#include "launcher/options/options.h"
#include "launcher/options/program.h"

namespace xlaunch {

// The visible GPUs that --gpu_ids picks, as entries of CUDA_VISIBLE_DEVICES.
std::vector<std::string> choose_gpus(const Settings& settings);

// Those of them that have a worker, in the order of the local ranks.
std::vector<std::string> working_gpus(const LaunchOptions& options, const Program& program);

// Gives workers their devices in `variables`, and NCCL the settings that these cards need.
void set_gpu_variables(const LaunchOptions& options, const Program& program, Variables& variables);

}  // namespace xlaunch
