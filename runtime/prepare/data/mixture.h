#pragma once

#include "runtime/job/settings/inputs.h"
#include "runtime/prepare/data/job_data.h"

namespace xlaunch {

// Refuses settings of the data that contradict each other.
void check_data_settings(const JobSpec& job);

// Tokenizes and mixes the sources under `inputs.encoding`, and fills in all that `inputs` says of
// the data. The training examples are not yet packed, and a job that only scores may have none.
void tokenize_data(Inputs& inputs, const JobData& data, const JobSpec& job);

}  // namespace xlaunch
