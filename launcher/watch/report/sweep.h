#pragma once

#include <string>
#include <vector>

#include "launcher/watch/report/report.h"

// What differs between some runs, and how each did on its held-out data.
namespace xlaunch {

Html sweep_section(const std::vector<Subject>& subjects);
// The same for a terminal.
std::string sweep_text(const std::vector<Subject>& subjects);

}  // namespace xlaunch
