#pragma once

#include <string_view>

#include "launcher/config/flags.h"

namespace xlaunch {

// Removes `--name`, `--name true` or `--name=false`.
bool take_switch(Arguments& arguments, std::string_view name);

// `xlaunch -m train` runs the user's module of that name.
bool names_a_program(const Settings& flags);
// For a command that launches nothing itself, and takes another command after `--`.
void refuse_flags_before(std::string_view command, const Settings& flags);

// Writes to standard output, and fails if that is full or closed.
void print_result(std::string_view text);

}  // namespace xlaunch
