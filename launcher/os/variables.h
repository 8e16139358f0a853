#pragma once

#include <map>
#include <string>

namespace xlaunch {

// Environment variables, by name.
using Variables = std::map<std::string, std::string>;

}  // namespace xlaunch
