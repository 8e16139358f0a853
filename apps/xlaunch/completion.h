#pragma once

#include <string>

#include "runtime/job/settings/setting.h"

namespace xlaunch {

// The scripts in completion/ call this hidden command at each Tab.
inline constexpr const char* complete_command = "__complete";

// `words` follow "xlaunch", and the last is the one being typed. The answer's first line says which
// paths fit there: files, folders or none. Each other line is a candidate, a tab and a description.
// For `--name=VALUE` the candidates are values alone.
std::string complete(const Arguments& words);

}  // namespace xlaunch
