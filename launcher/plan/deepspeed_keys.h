#pragma once

#include "launcher/plan/layered_settings.h"

namespace xlaunch {

// The parts of the DeepSpeed reader that have files of their own.

inline constexpr std::string_view tunes_deepspeed = "they tune or watch DeepSpeed's own engine";

void read_optimizer_and_schedule(ConfigKeys& keys, LayeredSettings& settings);

// Notes as idle, or objects to, every key that is left.
void dispose_of_other_keys(ConfigKeys& keys, LayeredSettings& settings);

}  // namespace xlaunch
