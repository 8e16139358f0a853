#pragma once

#include <map>
#include <optional>
#include <string>

#include "launcher/options/options.h"
#include "launcher/options/program.h"

namespace xlaunch {

// The settings on which all nodes of a job must agree, by the name that an error shows.
using Terms = std::map<std::string, std::string>;

Terms make_terms(const LaunchOptions& options, const Program& program, int max_restarts);

// "its --nnodes is 3 where `founder` has 2", if the two differ.
std::optional<std::string> find_disagreement(const Terms& own, const Terms& job,
                                             const std::string& founder);

}  // namespace xlaunch
