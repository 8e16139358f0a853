#pragma once

#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/settings.h"

namespace xlaunch {

// Fills in how the quick start trains, wherever the user has not said otherwise.
void suggest_quick_start(JobSettings& settings, const Inputs& inputs);

// Creates runs/quickstart-N with the lowest N that is free, and returns its path.
std::string make_quick_start_folder();

}  // namespace xlaunch
