#pragma once

#include <string_view>

#include "launcher/config/flags.h"

namespace xlaunch {

bool asks_for_help(const Arguments& arguments);
// Removes `--name`, `--name true` or `--name=false`.
bool take_switch(Arguments& arguments, std::string_view name);

// Writes to standard output, and fails if that is full or closed.
void print_result(std::string_view text);

}  // namespace xlaunch
