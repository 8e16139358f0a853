#pragma once

#include "runtime/resolve/plan.h"

namespace xlaunch {

// The last step of resolve(): what will not stop the job, and its user would want to know.
void add_notices(Plan& plan);

}  // namespace xlaunch
