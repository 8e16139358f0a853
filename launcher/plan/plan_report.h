#pragma once

#include <string>

#include "launcher/plan/plan.h"

namespace xlaunch {

std::string plan_as_text(const Plan& plan);
// One object; docs/planning.md lists its fields.
std::string plan_as_json(const Plan& plan);

}  // namespace xlaunch
