#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/config/flags.h"

namespace xlaunch {

// For the few flags that belong to one command. Names take - or _.

bool asks_for_help(const Arguments& arguments);
// Removes `--name VALUE` or `--name=VALUE`. The last one counts.
std::optional<std::string> take_option(Arguments& arguments, std::string_view name);
// Removes `--name`, `--name true` or `--name=false`.
bool take_switch(Arguments& arguments, std::string_view name);

// Writes to standard output, and fails if that is full or closed.
void print_result(std::string_view text);

}  // namespace xlaunch
