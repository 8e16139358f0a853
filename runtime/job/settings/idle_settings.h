#pragma once

#include <string>
#include <vector>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// A sentence for each given setting that another one puts out of use. Such pairs are common in
// files that people share, so they are announced rather than refused.
std::vector<std::string> idle_settings(const JobSpec& job);

}  // namespace xlaunch
