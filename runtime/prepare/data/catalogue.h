#pragma once

#include "runtime/job/settings/data_sources.h"

namespace xlaunch {

// Replaces a name from LLaMA-Factory's dataset_info.json by what that file says of it: where the
// rows are, and what their columns and roles are called. `model` says how to reach the Hub.
void look_up_in_catalogue(DataSource& source, const ModelSpec& model);

}  // namespace xlaunch
