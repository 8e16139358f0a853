#pragma once

#include <chrono>

namespace xlaunch {

using Seconds = std::chrono::duration<double>;

}  // namespace xlaunch
