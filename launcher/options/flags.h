#pragma once

#include "runtime/job/settings/setting.h"

namespace xlaunch {

// Moves the flags before the program or command into `flags`, and returns all from there on.
// Takes unique prefixes, as torchrun does, and refuses unknown flags.
Arguments take_leading_flags(const Arguments& arguments, Settings& flags);

// Moves launch flags from anywhere in a command's arguments into `flags`, and returns the rest in
// order. Takes exact long names only, and leaves --gradient_accumulation_steps and --help.
Arguments take_launch_flags(const Arguments& arguments, Settings& flags);

// The arguments of a program that look like misplaced launch flags.
Arguments find_misplaced_flags(const Arguments& program_arguments);

}  // namespace xlaunch
