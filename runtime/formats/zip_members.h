#pragma once

#include <map>
#include <string_view>

namespace xlaunch {

// The content of each file in a zip archive, by name, as views of `archive`. Throws Malformed, for
// a compressed file too.
std::map<std::string_view, std::string_view> zip_members(std::string_view archive);

}  // namespace xlaunch
