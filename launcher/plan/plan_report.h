#pragma once

#include <string>

#include "launcher/plan/job_request.h"

namespace xlaunch {

std::string plan_as_text(const Plan& plan, const JobRequest& request);
// One object; docs/planning.md lists its fields.
std::string plan_as_json(const Plan& plan, const JobRequest& request);

}  // namespace xlaunch
