#pragma once

#include <optional>
#include <string_view>

#include "launcher/options/flags.h"

namespace xlaunch {

// Removes `--name`, `--name true` or `--name=false`.
bool take_switch(Arguments& arguments, std::string_view name);
// Removes `--name VALUE` or `--name=VALUE`.
std::optional<Setting> take_option(Arguments& arguments, std::string_view name);
// For what is left once `command` has taken its own.
void refuse_other_flags(std::string_view command, const Arguments& arguments);

// `xlaunch -m train` runs the user's module of that name.
bool names_a_program(const Settings& flags);
// For a command that launches nothing itself, and takes another command after `--`.
void refuse_flags_before(std::string_view command, const Settings& flags);

}  // namespace xlaunch
