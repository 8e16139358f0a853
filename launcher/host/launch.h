#pragma once

#include <functional>

#include "launcher/options/options.h"
#include "launcher/options/program.h"

namespace xlaunch {

struct Job;

// Hears of every change of the job, and whether this node leads it.
using JobListener = std::function<void(const Job& job, bool leads)>;

// Runs this node's part of the job and returns the status to exit with, having printed why.
// Call it once, from a process that has no other threads or children.
int launch(const LaunchOptions& options, const Program& program, const JobListener& listener = {});

}  // namespace xlaunch
