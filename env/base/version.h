#pragma once

#include <string_view>

namespace xlaunch {

std::string_view version();

}  // namespace xlaunch
