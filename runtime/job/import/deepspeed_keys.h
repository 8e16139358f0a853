#pragma once

#include "runtime/job/import/import.h"

namespace xlaunch {

// The parts of the DeepSpeed reader that have files of their own.

inline constexpr const char* deepspeed_default = "DeepSpeed's default";
inline constexpr std::string_view tunes_deepspeed = "they tune or watch DeepSpeed's own engine";

void read_optimizer_and_schedule(ConfigKeys& keys, Import& settings);

// Notes as idle, or objects to, every key that is left.
void dispose_of_other_keys(ConfigKeys& keys, Import& settings);

}  // namespace xlaunch
