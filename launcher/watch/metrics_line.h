#pragma once

#include <string_view>

#include "launcher/watch/run.h"

namespace xlaunch {

// Adds a line of metrics.jsonl, or returns false if it is damaged.
bool add_metrics_line(std::string_view line, Run::Logged& logged);

}  // namespace xlaunch
