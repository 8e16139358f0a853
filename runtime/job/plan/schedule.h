#pragma once

#include <cstdint>
#include <functional>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// The learning rate of an update, from the number of updates applied before it.
using Schedule = std::function<double(int64_t applied)>;

Schedule make_schedule(const ScheduleSpec& spec, int64_t total_steps);

// Refuses an argument that is missing, unknown or out of range.
void check_schedule(const ScheduleSpec& spec);

}  // namespace xlaunch
