#pragma once

#include <vector>

#include "launcher/watch/text_line.h"
#include "launcher/watch/top_view.h"

namespace xlaunch {

// A heading and a line for each rank, in at most the display's rows. For a live run the figures are
// those of the last second or update, and otherwise of the whole last attempt.
std::vector<TextLine> draw_ranks(const Run& run, bool is_live, const Display& display);

}  // namespace xlaunch
