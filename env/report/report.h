#pragma once

#include <string>

#include "env/base/json.h"

namespace xlaunch {

// Adds "findings" to a report that has all its sections: what is wrong, each with a remedy.
void add_findings(Json& report);

std::string report_as_text(const Json& report);

}  // namespace xlaunch
