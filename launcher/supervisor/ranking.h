#pragma once

#include <vector>

#include "launcher/supervisor/job.h"

namespace xlaunch {

// Chooses at most `limit` of `nodes` and puts them in the order of their ranks. Those among
// `previous` stay and keep their order; a newcomer takes the place of one that has gone.
std::vector<const Node*> rank_nodes(std::vector<const Node*> nodes,
                                    const std::vector<Member>& previous, size_t limit);

}  // namespace xlaunch
