#pragma once

#include "runtime/job/settings/setting.h"

namespace xlaunch {

// In a pod of a Kubernetes Indexed Job, gives a job of several nodes its node rank and the first
// pod's address, where the settings lack them.
void read_indexed_job(Settings& settings);

}  // namespace xlaunch
